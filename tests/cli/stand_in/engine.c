// Stands in for an engine that uses opdiff/tap.h. It is both C and C++. Its arguments are a list of commands:
//
//   open FOLDER RANK COUNT | tap NAME DTYPE FILE OFFSET SHAPE STRIDES | step | close | fail WHY | limit BYTES | kill
//
// SHAPE and STRIDES are numbers joined by commas. A FILE or STRIDES of - is NULL. It prints each command's error.

#include <opdiff/tap.h>
#include <signal.h>
#include <sys/resource.h>

static int ParseList(const char* text, int64_t* numbers) {
  int count = 0;
  for (char* end = NULL; *text && count < 32; text = end + (*end != 0)) numbers[count++] = strtoll(text, &end, 10);
  return count;
}

static const char* Tap(opdiff_recording* recording, char** words) {
  static char data[1 << 20];
  FILE* file = strcmp(words[2], "-") == 0 ? NULL : fopen(words[2], "rb");
  const char* start = file ? data + atoi(words[3]) : NULL;
  if (file && (fread(data, 1, sizeof data, file) == sizeof data || fclose(file) != 0)) abort();
  int64_t shape[32], strides[32];
  const int axes = ParseList(words[4], shape);
  const int is_strided = strcmp(words[5], "-") != 0 && ParseList(words[5], strides) == axes;
  return OPDIFF_TAP(recording, words[0], (opdiff_dtype)atoi(words[1]), start, axes, shape, is_strided ? strides : NULL);
}

int main(int argc, char** argv) {
  static opdiff_recording recording;
  for (char** at = argv + 1; at < argv + argc;) {
    const char* command = *at++;
    const char* error = NULL;
    if (strcmp(command, "open") == 0) {
      error = opdiff_open(&recording, at[0], atoi(at[1]), atoi(at[2]));
      at += 3;
    } else if (strcmp(command, "tap") == 0) {
      error = Tap(&recording, at);
      at += 6;
    } else if (strcmp(command, "step") == 0) {
      error = opdiff_step(&recording);
    } else if (strcmp(command, "limit") == 0) {
      struct rlimit limit;
      limit.rlim_cur = limit.rlim_max = (rlim_t)atoi(*at++);
      signal(SIGXFSZ, SIG_IGN);
      setrlimit(RLIMIT_FSIZE, &limit);
    } else if (strcmp(command, "kill") == 0) {
      raise(SIGKILL);
    } else {
      error = opdiff_close(&recording, strcmp(command, "fail") == 0 ? *at++ : NULL);
    }
    if (error) printf("%s: %s\n", command, error);
  }
  return 0;
}
