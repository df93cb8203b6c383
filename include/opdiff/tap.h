// Writes a recording of named tensors from C99 or C++. It needs only a POSIX system's C library, so it may be copied
// into another project by itself. docs/formats.md describes the files.
//
//   opdiff_recording recording;
//   opdiff_open(&recording, "target", 0, 1);
//   const int64_t shape[] = {tokens, width};
//   OPDIFF_TAP(&recording, "attention", OPDIFF_FLOAT32, data, 2, shape, NULL);
//   const char* error = opdiff_close(&recording, NULL);
//
// Each function returns NULL, or a message that lies in the recording. The first error ends the recording, which then
// cannot pass, and every later call returns it again, so it is enough to check the last. Nothing is buffered: after a
// crash the recording opens up to its last whole tap, and cannot pass either.
//
// One thread at a time may use a recording. Names that start with opdiff_internal_ are private, and so are all members.

#ifndef OPDIFF_TAP_H
#define OPDIFF_TAP_H

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

// NOLINTBEGIN(readability-identifier-naming,modernize-*): this is C.

#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "opdiff/tap.h writes the machine's own bytes, and a recording is little-endian"
#endif

typedef enum opdiff_dtype {
  OPDIFF_BOOL,  // One byte each.
  OPDIFF_UINT8,
  OPDIFF_UINT16,
  OPDIFF_UINT32,
  OPDIFF_UINT64,
  OPDIFF_INT8,
  OPDIFF_INT16,
  OPDIFF_INT32,
  OPDIFF_INT64,
  OPDIFF_FLOAT16,
  OPDIFF_BFLOAT16,
  OPDIFF_FLOAT32,
  OPDIFF_FLOAT64
} opdiff_dtype;

enum {
  opdiff_internal_most_axes = 16,
  opdiff_internal_header_bytes = 1 << 16,
  opdiff_internal_block_bytes = 1 << 16,
  opdiff_internal_buckets = 1 << 12
};

// A text that grows.
typedef struct opdiff_internal_text {
  char* data;
  size_t size, capacity;
} opdiff_internal_text;

// How often a name has been used in this step. The name's bytes follow it in memory.
typedef struct opdiff_internal_use {
  struct opdiff_internal_use* next;
  long long count;
} opdiff_internal_use;

typedef struct opdiff_recording {
  char error[512];
  int is_open, rank, rank_count;
  int lock, index, tensors;  // Descriptors, or -1.
  unsigned token;            // The files of two recordings have different names.
  long long step, records, files, keys, data_bytes, header_end;
  opdiff_internal_text root, path, name, line;
  opdiff_internal_use** uses;
  unsigned char* block;
} opdiff_recording;

// Starts step 0 of a recording in `folder`, which is made if need be. A lone process is rank 0 of 1. It fails if the
// folder holds a recording of that rank or a dump: nothing here replaces one. Call opdiff_close in either case.
static inline const char* opdiff_open(opdiff_recording* recording, const char* folder, int rank, int rank_count);

// Saves a tensor in the host's memory as `<name>.<n>.debug`, where n counts the uses of `name` in the step. `shape` has
// up to 16 axes, outermost first. `strides_bytes` is NULL for C order; a stride may be zero or negative. `file` and
// `line` say where the tensor was computed, and `file` may be NULL.
static inline const char* opdiff_tap(opdiff_recording* recording, const char* name, opdiff_dtype dtype,
                                     const void* data, int axes, const int64_t* shape, const int64_t* strides_bytes,
                                     const char* file, int line);

#define OPDIFF_TAP(recording, name, dtype, data, axes, shape, strides_bytes) \
  opdiff_tap(recording, name, dtype, data, axes, shape, strides_bytes, __FILE__, __LINE__)

// Ends a step, and starts the next. A step without taps leaves no folder.
static inline const char* opdiff_step(opdiff_recording* recording);

// Ends the recording and frees its memory. If the run has failed, `failure` says why, and the recording cannot pass.
static inline const char* opdiff_close(opdiff_recording* recording, const char* failure);

// The rest of this file is private. Once there is an error, its functions make no file and add to no text.

#ifdef __GNUC__
#define OPDIFF_INTERNAL_PRINTF(place) __attribute__((format(printf, (place), (place) + 1)))
#else
#define OPDIFF_INTERNAL_PRINTF(place)
#endif

static inline const char* opdiff_internal_error(const opdiff_recording* r) { return r->error[0] ? r->error : NULL; }

OPDIFF_INTERNAL_PRINTF(2)
static inline const char* opdiff_internal_fail(opdiff_recording* r, const char* format, ...) {
  if (r->error[0]) return r->error;
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(r->error, sizeof r->error, format, arguments);
  va_end(arguments);
  return r->error;
}

static inline void opdiff_internal_fail_to_write(opdiff_recording* r, const char* path) {
  opdiff_internal_fail(r, "%.300s: cannot be written (%s); make room, or choose another folder", path, strerror(errno));
}

OPDIFF_INTERNAL_PRINTF(3)
static inline void opdiff_internal_add(opdiff_recording* r, opdiff_internal_text* text, const char* format, ...) {
  while (!r->error[0]) {
    va_list arguments;
    va_start(arguments, format);
    const size_t room = text->capacity - text->size;
    const int size = vsnprintf(room ? text->data + text->size : NULL, room, format, arguments);
    va_end(arguments);
    if (size >= 0 && (size_t)size < room) {
      text->size += (size_t)size;
      return;
    }
    const size_t capacity = 2 * (text->size + (size_t)size + 1);
    char* grown = size < 0 ? NULL : (char*)realloc(text->data, capacity);
    if (!grown) {
      opdiff_internal_fail(r, "the recording is out of memory");
      return;
    }
    text->data = grown;
    text->capacity = capacity;
  }
}

// The size of the UTF-8 character at `at`, or 0 if there is none.
static inline int opdiff_internal_character_bytes(const unsigned char* at) {
  if (at[0] < 0x80) return 1;
  if (at[0] < 0xC2 || at[0] > 0xF4) return 0;
  const int size = at[0] < 0xE0 ? 2 : at[0] < 0xF0 ? 3 : 4;
  // These bounds leave out overlong forms, surrogates, and what lies beyond Unicode.
  if (at[1] < (at[0] == 0xE0 ? 0xA0 : at[0] == 0xF0 ? 0x90 : 0x80)) return 0;
  if (at[1] > (at[0] == 0xED ? 0x9F : at[0] == 0xF4 ? 0x8F : 0xBF)) return 0;
  for (int i = 2; i < size; ++i) {
    if ((at[i] & 0xC0) != 0x80) return 0;
  }
  return size;
}

// Adds the inside of a JSON string. A byte that is not UTF-8 is spelt out, as in \xff.
static inline void opdiff_internal_add_escaped(opdiff_recording* r, opdiff_internal_text* text, const char* given) {
  opdiff_internal_add(r, text, "%s", "");
  for (const unsigned char* at = (const unsigned char*)given; *at;) {
    const int size = opdiff_internal_character_bytes(at);
    if (size == 0) {
      opdiff_internal_add(r, text, "\\\\x%02x", (unsigned)*at);
    } else if (*at == '"' || *at == '\\') {
      opdiff_internal_add(r, text, "\\%c", *at);
    } else if (*at < 0x20) {
      opdiff_internal_add(r, text, "\\u%04x", (unsigned)*at);
    } else {
      opdiff_internal_add(r, text, "%.*s", size, (const char*)at);
    }
    at += size ? size : 1;
  }
}

// Goes by the bits, since an engine may be compiled with -ffast-math. It is 0 if finite, 1 if infinite and 2 if NaN.
static inline int opdiff_internal_classify(double value) {
  uint64_t bits;
  memcpy(&bits, &value, sizeof bits);
  return (bits >> 52 & 0x7FF) != 0x7FF ? 0 : bits << 12 ? 2 : 1;
}

// Adds a member that is a float, as Python's JSON spells it, whatever the locale's decimal point is.
static inline void opdiff_internal_add_float(opdiff_recording* r, const char* key, double value) {
  char digits[48];
  const int kind = opdiff_internal_classify(value);
  if (kind) {
    opdiff_internal_add(r, &r->line, ",\"%s\":%s", key, kind == 2 ? "NaN" : value < 0 ? "-Infinity" : "Infinity");
    return;
  }
  snprintf(digits, sizeof digits, "%.16e", value);
  const int whole = digits[0] == '-' ? 2 : 1;
  const char* fraction = digits + whole + strcspn(digits + whole, "0123456789");
  opdiff_internal_add(r, &r->line, ",\"%s\":%.*s.%s", key, whole, digits, fraction);
}

// Newton's method, which spares the user -lm.
static inline double opdiff_internal_square_root(double value) {
  if (opdiff_internal_classify(value) || !(value > 0)) return value;
  double root = value > 1 ? value : 1;
  for (;;) {
    const double next = root / 2 + value / root / 2;
    if (!(next < root)) return root;
    root = next;
  }
}

static inline void opdiff_internal_write(opdiff_recording* r, int file, const void* data, size_t size) {
  for (const char* rest = (const char*)data; size > 0 && !r->error[0];) {
    const ssize_t count = write(file, rest, size);
    if (count >= 0) {
      rest += count;
      size -= (size_t)count;
    } else if (errno != EINTR) {
      opdiff_internal_fail_to_write(r, r->root.data);
    }
  }
}

static inline void opdiff_internal_write_line(opdiff_recording* r, int file) {
  opdiff_internal_write(r, file, r->line.data, r->line.size);
  r->line.size = 0;
}

static inline void opdiff_internal_seek(opdiff_recording* r, long long offset, int whence) {
  if (!r->error[0] && lseek(r->tensors, (off_t)offset, whence) < 0) opdiff_internal_fail_to_write(r, r->root.data);
}

static inline void opdiff_internal_close_file(opdiff_recording* r, int* file) {
  if (*file >= 0 && close(*file) != 0 && errno != EINTR) opdiff_internal_fail_to_write(r, r->root.data);
  *file = -1;
}

// Opens r->path, after making the folders on the way. Returns -1 after an error.
static inline int opdiff_internal_create(opdiff_recording* r, int flags) {
  if (r->error[0]) return -1;
  int file = open(r->path.data, flags | O_CREAT, 0666);
  // Another rank may remove the step's folder while it is empty.
  for (int attempt = 0; file < 0 && errno == ENOENT && attempt < 100; ++attempt) {
    int reason = ENOENT;
    for (char* slash = strchr(r->path.data + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
      *slash = 0;
      if (mkdir(r->path.data, 0777) != 0 && errno != EEXIST && reason == ENOENT) reason = errno;
      *slash = '/';
    }
    file = open(r->path.data, flags | O_CREAT, 0666);
    if (file < 0 && errno == ENOENT) errno = reason;
  }
  if (file < 0) opdiff_internal_fail_to_write(r, r->path.data);
  if (file >= 0) fcntl(file, F_SETFD, FD_CLOEXEC);
  return file;
}

static inline void opdiff_internal_name_file(opdiff_recording* r, long long step, const char* file) {
  r->path.size = 0;
  opdiff_internal_add(r, &r->path, "%s/step%lld/rank%d/%s", r->root.data, step, r->rank, file);
}

static inline void opdiff_internal_name_lock(opdiff_recording* r) {
  r->path.size = 0;
  opdiff_internal_add(r, &r->path, "%s/.recording-rank%d-of-%d.lock", r->root.data, r->rank, r->rank_count);
}

// The number in a name such as step3, or -1.
static inline long opdiff_internal_number(const char* name, const char* prefix) {
  const size_t size = strlen(prefix);
  if (strncmp(name, prefix, size) != 0 || !name[size] || name[size + strspn(name + size, "0123456789")]) return -1;
  return strtol(name + size, NULL, 10);
}

// Ranks start at different times, so each answers for its own folders alone, and rank 0 for those of no rank.
static inline void opdiff_internal_require_free_step(opdiff_recording* r, const char* step) {
  static const char* const indexes[] = {"recording.json", "dump.json", "debug.json"};
  r->path.size = 0;
  opdiff_internal_add(r, &r->path, "%s/%s", r->root.data, step);
  const size_t size = r->path.size;
  DIR* ranks = r->error[0] ? NULL : opendir(r->path.data);
  if (!ranks) return;
  for (const struct dirent* entry = readdir(ranks); entry; entry = readdir(ranks)) {
    const long rank = opdiff_internal_number(entry->d_name, "rank");
    const int is_dump = opdiff_internal_number(entry->d_name, "proc") >= 0;
    if (!is_dump && rank != r->rank && (r->rank != 0 || rank < r->rank_count)) continue;
    for (size_t i = 0; i < sizeof indexes / sizeof *indexes; ++i) {
      r->path.size = size;
      opdiff_internal_add(r, &r->path, "/%s/%s", entry->d_name, indexes[i]);
      if (!r->error[0] && access(r->path.data, F_OK) == 0)
        opdiff_internal_fail(r, "%.300s: already holds a recording; remove it, or choose another folder", r->root.data);
    }
  }
  closedir(ranks);
}

// Takes the lock that opdiff.record takes, so that its overwrite=True spares a recording in progress.
static inline void opdiff_internal_claim(opdiff_recording* r) {
  opdiff_internal_name_lock(r);
  r->lock = opdiff_internal_create(r, O_RDWR);
  // Any other error means that the file system has no locks.
  if (r->lock >= 0 && flock(r->lock, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    opdiff_internal_fail(r, "%.300s: another process is recording into it; choose another folder", r->root.data);
    opdiff_internal_close_file(r, &r->lock);
  }
  if (r->error[0]) return;
  DIR* steps = opendir(r->root.data);
  if (!steps) {
    opdiff_internal_fail_to_write(r, r->root.data);
    return;
  }
  for (const struct dirent* entry = readdir(steps); entry; entry = readdir(steps)) {
    if (opdiff_internal_number(entry->d_name, "step") >= 0) opdiff_internal_require_free_step(r, entry->d_name);
  }
  closedir(steps);
}

// Returns the descriptor of the step's index.
static inline int opdiff_internal_start_step(opdiff_recording* r, long long step) {
  opdiff_internal_name_file(r, step, "recording.json");
  const int index = opdiff_internal_create(r, O_WRONLY | O_EXCL);
  opdiff_internal_add(r, &r->line,
                      "{\"format\":\"opdiff recording\",\"version\":1,\"step\":%lld,\"rank\":%d,\"world_size\":%d,"
                      "\"tensors\":true,\"records\":{\n",
                      step, r->rank, r->rank_count);
  opdiff_internal_write_line(r, index);
  return index;
}

// After an error the index gets no last line, so it reads as cut short.
static inline void opdiff_internal_end_step(opdiff_recording* r, const char* failure) {
  opdiff_internal_close_file(r, &r->tensors);
  if (r->records || failure) {
    opdiff_internal_add(r, &r->line, "%s},\"error\":%s", r->records ? "\n" : "", failure ? "\"" : "null");
    if (failure) opdiff_internal_add_escaped(r, &r->line, *failure ? failure : "an error");
    opdiff_internal_add(r, &r->line, "%s}", failure ? "\"" : "");
    opdiff_internal_write_line(r, r->index);
  }
  opdiff_internal_close_file(r, &r->index);
  opdiff_internal_name_file(r, r->step, "recording.json");
  if (!r->records && !failure && !r->error[0]) {
    unlink(r->path.data);
    for (int level = 0; level < 2; ++level) {
      *strrchr(r->path.data, '/') = 0;
      rmdir(r->path.data);
    }
  }
  r->records = 0;
  for (size_t bucket = 0; r->uses && bucket < opdiff_internal_buckets; ++bucket) {
    while (r->uses[bucket]) {
      opdiff_internal_use* use = r->uses[bucket];
      r->uses[bucket] = use->next;
      free(use);
    }
  }
}

// Returns how often r->name has been used before.
static inline long long opdiff_internal_count_use(opdiff_recording* r) {
  if (r->error[0]) return 0;
  uint64_t hash = 0;
  for (const char* at = r->name.data; *at; ++at) hash = (hash * 257 + (unsigned char)*at) % 1000000007;
  opdiff_internal_use** place = &r->uses[hash % opdiff_internal_buckets];
  while (*place && strcmp((const char*)(*place + 1), r->name.data) != 0) place = &(*place)->next;
  if (!*place) {
    *place = (opdiff_internal_use*)calloc(1, sizeof **place + r->name.size + 1);
    if (!*place) {
      opdiff_internal_fail(r, "the recording is out of memory");
      return 0;
    }
    memcpy(*place + 1, r->name.data, r->name.size);
  }
  return (*place)->count++;
}

typedef struct opdiff_internal_type {
  const char* name;  // A recording spells every library's types as PyTorch does.
  const char* code;  // As in a safetensors file.
  size_t bytes;
} opdiff_internal_type;

static inline opdiff_internal_type opdiff_internal_type_of(opdiff_dtype dtype) {
  static const opdiff_internal_type types[] = {
      {"bool", "BOOL", 1},     {"uint8", "U8", 1},    {"uint16", "U16", 2}, {"uint32", "U32", 4}, {"uint64", "U64", 8},
      {"int8", "I8", 1},       {"int16", "I16", 2},   {"int32", "I32", 4},  {"int64", "I64", 8},  {"float16", "F16", 2},
      {"bfloat16", "BF16", 2}, {"float32", "F32", 4}, {"float64", "F64", 8}};
  return types[dtype];
}

static inline double opdiff_internal_float_at(opdiff_dtype dtype, const unsigned char* at) {
  if (dtype == OPDIFF_FLOAT64) {
    double wide;
    memcpy(&wide, at, sizeof wide);
    return wide;
  }
  uint32_t bits = (uint32_t)at[0] | (uint32_t)at[1] << 8;
  if (dtype == OPDIFF_FLOAT32) {
    memcpy(&bits, at, sizeof bits);
  } else if (dtype == OPDIFF_BFLOAT16) {
    bits <<= 16;
  } else {
    const uint32_t sign = bits >> 15, exponent = bits >> 10 & 31, fraction = bits & 1023;
    if (exponent == 0) return (sign ? -1.0 : 1.0) * fraction / 16777216;
    bits = sign << 31 | (exponent == 31 ? 255 : exponent + 112) << 23 | fraction << 13;
  }
  float narrow;
  memcpy(&narrow, &bits, sizeof narrow);
  return (double)narrow;
}

static inline int64_t opdiff_internal_integer_at(opdiff_dtype dtype, const unsigned char* at, size_t bytes) {
  int64_t value = dtype >= OPDIFF_INT8 && at[bytes - 1] >= 0x80 ? -1 : 0;
  memcpy(&value, at, bytes);
  return dtype == OPDIFF_BOOL ? value != 0 : value;
}

typedef struct opdiff_internal_statistics {
  double most, least, sum, squares;
  int64_t most_integer, least_integer;
  uint64_t integer_sum;  // It wraps, as opdiff.record's does.
  long long count;
} opdiff_internal_statistics;

static inline void opdiff_internal_measure(opdiff_internal_statistics* s, opdiff_dtype dtype, const unsigned char* at,
                                           size_t size) {
  const size_t bytes = opdiff_internal_type_of(dtype).bytes;
  for (const unsigned char* end = at + size; at < end; at += bytes, ++s->count) {
    if (dtype >= OPDIFF_FLOAT16) {
      const double value = opdiff_internal_float_at(dtype, at);
      if (!s->count || value > s->most) s->most = value;
      if (!s->count || value < s->least) s->least = value;
      s->sum += value;
      s->squares += value * value;
    } else {
      const int64_t value = opdiff_internal_integer_at(dtype, at, bytes);
      if (!s->count || value > s->most_integer) s->most_integer = value;
      if (!s->count || value < s->least_integer) s->least_integer = value;
      s->integer_sum += (uint64_t)value;
    }
  }
}

static inline void opdiff_internal_add_statistics(opdiff_recording* r, const opdiff_internal_statistics* s,
                                                  opdiff_dtype dtype) {
  if (!s->count) return;
  if (dtype >= OPDIFF_FLOAT16) {
    const int has_nan = opdiff_internal_classify(s->squares) == 2;
    opdiff_internal_add_float(r, "Max", has_nan ? s->squares : s->most);
    opdiff_internal_add_float(r, "Min", has_nan ? s->squares : s->least);
    opdiff_internal_add_float(r, "Mean", s->sum / (double)s->count);
    opdiff_internal_add_float(r, "Norm", opdiff_internal_square_root(s->squares));
    return;
  }
  if (dtype == OPDIFF_BOOL) {
    opdiff_internal_add(r, &r->line, ",\"Max\":%s,\"Min\":%s", s->most_integer ? "true" : "false",
                        s->least_integer ? "true" : "false");
  } else {
    opdiff_internal_add(r, &r->line, ",\"Max\":%lld,\"Min\":%lld", (long long)s->most_integer,
                        (long long)s->least_integer);
  }
  opdiff_internal_add_float(r, "Mean", (double)(int64_t)s->integer_sum / (double)s->count);
}

// Writes the elements in C order, a block at a time.
static inline opdiff_internal_statistics opdiff_internal_write_elements(opdiff_recording* r, opdiff_dtype dtype,
                                                                        const unsigned char* data, int axes,
                                                                        const int64_t* shape,
                                                                        const int64_t* strides_bytes,
                                                                        int64_t size_bytes) {
  opdiff_internal_statistics statistics = {0, 0, 0, 0, 0, 0, 0, 0};
  const size_t bytes = opdiff_internal_type_of(dtype).bytes;
  int64_t position[opdiff_internal_most_axes] = {0};
  int64_t offset = 0;
  for (int64_t done = 0; done < size_bytes && !r->error[0]; done += opdiff_internal_block_bytes) {
    const int64_t most = opdiff_internal_block_bytes;
    const size_t size = (size_t)(size_bytes - done < most ? size_bytes - done : most);
    for (size_t filled = 0; strides_bytes && filled < size; filled += bytes) {
      memcpy(r->block + filled, data + offset, bytes);
      for (int axis = axes - 1; axis >= 0; --axis) {
        offset += strides_bytes[axis];
        if (++position[axis] < shape[axis]) break;
        offset -= strides_bytes[axis] * shape[axis];
        position[axis] = 0;
      }
    }
    const unsigned char* block = strides_bytes ? r->block : data + done;
    opdiff_internal_measure(&statistics, dtype, block, size);
    opdiff_internal_write(r, r->tensors, block, size);
  }
  return statistics;
}

// A safetensors file is valid after each tensor, as its header grows into the spaces that pad it. Keys are numbers, so
// an entry has under 512 bytes.
static inline void opdiff_internal_make_room(opdiff_recording* r) {
  if (r->tensors >= 0 && r->header_end + 512 < opdiff_internal_header_bytes && r->data_bytes < 1 << 30) return;
  opdiff_internal_close_file(r, &r->tensors);
  opdiff_internal_name_file(r, r->step, "");
  opdiff_internal_add(r, &r->path, "tensors-%08x-%lld.safetensors", r->token, r->files++);
  r->tensors = opdiff_internal_create(r, O_WRONLY | O_EXCL);
  const uint64_t size = opdiff_internal_header_bytes - 8;
  opdiff_internal_write(r, r->tensors, &size, sizeof size);
  opdiff_internal_add(r, &r->line, "%-*s", (int)size, "{}");
  opdiff_internal_write_line(r, r->tensors);
  r->keys = r->data_bytes = 0;
  r->header_end = 9;  // Of its closing brace.
}

static inline void opdiff_internal_add_type(opdiff_recording* r, const char* prefix, const char* dtype, int axes,
                                            const int64_t* shape) {
  opdiff_internal_add(r, &r->line, "\"dtype\":\"%s%s\",\"shape\":[", prefix, dtype);
  for (int axis = 0; axis < axes; ++axis)
    opdiff_internal_add(r, &r->line, "%s%lld", axis ? "," : "", (long long)shape[axis]);
  opdiff_internal_add(r, &r->line, "]");
}

// The size of the tensor, or -1 if there can be none of that shape.
static inline int64_t opdiff_internal_size_bytes(opdiff_dtype dtype, int axes, const int64_t* shape) {
  if (axes < 0 || axes > opdiff_internal_most_axes || (axes && !shape)) return -1;
  int64_t size = (int64_t)opdiff_internal_type_of(dtype).bytes;
  int is_empty = 0;
  for (int axis = 0; axis < axes; ++axis) {
    if (shape[axis] < 0 || shape[axis] > ((int64_t)1 << 48) / size) return -1;
    is_empty = is_empty || shape[axis] == 0;
    size *= shape[axis] ? shape[axis] : 1;
  }
  return is_empty ? 0 : size;
}

static inline const char* opdiff_internal_require_open(opdiff_recording* r) {
  if (!r) return "the recording is NULL; give one that opdiff_open has opened";
  return r->is_open ? opdiff_internal_error(r) : opdiff_internal_fail(r, "the recording is not open; call opdiff_open");
}

static inline const char* opdiff_open(opdiff_recording* recording, const char* folder, int rank, int rank_count) {
  opdiff_recording* r = recording;
  if (!r) return opdiff_internal_require_open(r);
  memset(r, 0, sizeof *r);
  r->lock = r->index = r->tensors = -1;
  if (!folder || !*folder) return opdiff_internal_fail(r, "the folder has no name; give one, which need not exist yet");
  if (rank < 0 || rank >= rank_count)
    return opdiff_internal_fail(r, "there is no rank %d of %d; a lone process is rank 0 of 1", rank, rank_count);
  r->is_open = 1;
  r->rank = rank;
  r->rank_count = rank_count;
  r->token = (unsigned)time(NULL) * 2654435761U ^ (unsigned)getpid() << 10 ^ (unsigned)clock();
  r->uses = (opdiff_internal_use**)calloc(opdiff_internal_buckets, sizeof(opdiff_internal_use*));
  r->block = (unsigned char*)malloc(opdiff_internal_block_bytes);
  if (!r->uses || !r->block) return opdiff_internal_fail(r, "the recording is out of memory");
  // The engine may change its working folder later.
  if (folder[0] != '/' && getcwd((char*)r->block, opdiff_internal_block_bytes))
    opdiff_internal_add(r, &r->root, "%s/", (const char*)r->block);
  opdiff_internal_add(r, &r->root, "%s", folder);
  opdiff_internal_claim(r);
  r->index = opdiff_internal_start_step(r, 0);
  return opdiff_internal_error(r);
}

static inline const char* opdiff_tap(opdiff_recording* recording, const char* name, opdiff_dtype dtype,
                                     const void* data, int axes, const int64_t* shape, const int64_t* strides_bytes,
                                     const char* file, int line) {
  opdiff_recording* r = recording;
  const char* error = opdiff_internal_require_open(r);
  if (error) return error;
  if (!name || !*name) return opdiff_internal_fail(r, "a tap has no name; give it one");
  if ((unsigned)dtype > (unsigned)OPDIFF_FLOAT64)
    return opdiff_internal_fail(r, "tap %.200s: %d is no opdiff_dtype", name, (int)dtype);
  const int64_t size_bytes = opdiff_internal_size_bytes(dtype, axes, shape);
  if (size_bytes < 0)
    return opdiff_internal_fail(r, "tap %.200s: has an impossible shape; give up to 16 axes, none negative", name);
  if (size_bytes && !data) return opdiff_internal_fail(r, "tap %.200s: its data is NULL; give the host's copy", name);

  const opdiff_internal_type type = opdiff_internal_type_of(dtype);
  opdiff_internal_make_room(r);
  const opdiff_internal_statistics statistics =
      opdiff_internal_write_elements(r, dtype, (const unsigned char*)data, axes, shape, strides_bytes, size_bytes);
  const long long key = r->keys++, begin = r->data_bytes;
  r->data_bytes += size_bytes;
  opdiff_internal_add(r, &r->line, "%s\"%lld\":{", key ? "," : "", key);
  opdiff_internal_add_type(r, "", type.code, axes, shape);
  opdiff_internal_add(r, &r->line, ",\"data_offsets\":[%lld,%lld]}}", begin, r->data_bytes);
  opdiff_internal_seek(r, r->header_end, SEEK_SET);
  r->header_end += (long long)r->line.size - 1;
  opdiff_internal_write_line(r, r->tensors);
  opdiff_internal_seek(r, 0, SEEK_END);

  r->name.size = 0;
  opdiff_internal_add_escaped(r, &r->name, name);
  const long long use = opdiff_internal_count_use(r);
  if (r->error[0]) return r->error;
  opdiff_internal_add(r, &r->line, "%s\"%s.%lld.debug\":{\"type\":\"torch.Tensor\",", r->records ? ",\n" : "",
                      r->name.data, use);
  opdiff_internal_add_type(r, "torch.", type.name, axes, shape);
  opdiff_internal_add_statistics(r, &statistics, dtype);
  opdiff_internal_add(r, &r->line, ",\"file\":\"tensors-%08x-%lld.safetensors\",\"key\":\"%lld\"", r->token,
                      r->files - 1, key);
  if (file) {
    opdiff_internal_add(r, &r->line, ",\"site\":%lld,\"frames\":[[\"", r->records);
    opdiff_internal_add_escaped(r, &r->line, file);
    opdiff_internal_add(r, &r->line, "\",%d,\"\",\"\"]]", line);
  }
  opdiff_internal_add(r, &r->line, "}");
  opdiff_internal_write_line(r, r->index);
  ++r->records;
  return opdiff_internal_error(r);
}

static inline const char* opdiff_step(opdiff_recording* recording) {
  const char* error = opdiff_internal_require_open(recording);
  if (error) return error;
  // The next index comes first, so that a run that is killed between two steps leaves a trace.
  const int next = opdiff_internal_start_step(recording, recording->step + 1);
  opdiff_internal_end_step(recording, NULL);
  recording->index = next;
  ++recording->step;
  return opdiff_internal_error(recording);
}

static inline const char* opdiff_close(opdiff_recording* recording, const char* failure) {
  opdiff_recording* r = recording;
  if (!r || !r->is_open) return opdiff_internal_require_open(r);
  opdiff_internal_end_step(r, failure);
  if (r->lock >= 0) {
    // The lock goes after an error too, so the message steps aside.
    const char first = r->error[0];
    r->error[0] = 0;
    opdiff_internal_name_lock(r);
    if (!r->error[0]) unlink(r->path.data);
    close(r->lock);
    if (first) r->error[0] = first;
  }
  free(r->root.data);
  free(r->path.data);
  free(r->name.data);
  free(r->line.data);
  free(r->uses);
  free(r->block);
  r->is_open = 0;
  return opdiff_internal_error(r);
}

#undef OPDIFF_INTERNAL_PRINTF

// NOLINTEND(readability-identifier-naming,modernize-*)

#endif  // OPDIFF_TAP_H
