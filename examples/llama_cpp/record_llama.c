// Records every node that llama.cpp computes for the given tokens. docs/recording.md says how to build it.
//
//   record_llama MODEL.gguf FOLDER [--decode K] TOKEN...
//
// With --decode, the last K tokens go through the cache one at a time. All calls lie in step 0, as the golden's does.

#include <ggml-backend.h>
#include <llama.h>
#include <opdiff/tap.h>

typedef struct {
  opdiff_recording recording;
  const char* failure;
} Recorder;

// The others only show or move what is already recorded.
static bool Computes(const struct ggml_tensor* node) {
  switch (node->op) {
    case GGML_OP_NONE:
    case GGML_OP_VIEW:
    case GGML_OP_RESHAPE:
    case GGML_OP_PERMUTE:
    case GGML_OP_TRANSPOSE:
    case GGML_OP_CONT:
    case GGML_OP_DUP:
    case GGML_OP_CPY:
      return false;
    case GGML_OP_SET_ROWS:
      return node->type == GGML_TYPE_F16 && node->src[0]->type == GGML_TYPE_F32 && ggml_is_contiguous(node->src[0]);
    default:
      return ggml_nelements(node) > 0;
  }
}

static bool FindDtype(enum ggml_type type, opdiff_dtype* dtype) {
  static const struct {
    enum ggml_type ggml;
    opdiff_dtype own;
  } types[] = {{GGML_TYPE_F32, OPDIFF_FLOAT32},
               {GGML_TYPE_F16, OPDIFF_FLOAT16},
               {GGML_TYPE_BF16, OPDIFF_BFLOAT16},
               {GGML_TYPE_I32, OPDIFF_INT32},
               {GGML_TYPE_I64, OPDIFF_INT64}};
  for (size_t i = 0; i < sizeof types / sizeof *types; ++i) {
    *dtype = types[i].own;
    if (types[i].ggml == type) return true;
  }
  return false;
}

// The cache holds float16, which is the precision that the run is to be judged in. Only the new rows are recorded.
static const char* TapCachedRows(opdiff_recording* recording, const struct ggml_tensor* node) {
  const struct ggml_tensor* rows = node->src[0];
  const int64_t count = ggml_nelements(rows);
  const int64_t shape[] = {count / rows->ne[0], rows->ne[0]};
  float* wide = malloc(ggml_nbytes(rows));
  ggml_fp16_t* narrow = malloc(ggml_nbytes(rows) / 2);
  const char* failure = "no memory for a node";
  if (wide && narrow) {
    ggml_backend_tensor_get(rows, wide, 0, ggml_nbytes(rows));
    ggml_fp32_to_fp16_row(wide, narrow, count);
    failure = opdiff_tap(recording, node->name, OPDIFF_FLOAT16, narrow, 2, shape, NULL, NULL, 0);
  }
  free(wide);
  free(narrow);
  return failure;
}

// llama.cpp first asks whether we want a node, and then calls again once it is computed.
static bool OnNode(struct ggml_tensor* node, bool asks, void* user_data) {
  Recorder* recorder = user_data;
  if (asks) return Computes(node);
  if (recorder->failure) return false;
  if (node->op == GGML_OP_SET_ROWS) {
    recorder->failure = TapCachedRows(&recorder->recording, node);
    return !recorder->failure;
  }
  opdiff_dtype dtype;
  void* data = malloc(ggml_nbytes(node));
  if (!data || !FindDtype(node->type, &dtype)) {
    recorder->failure = data ? "a node has a type that cannot be recorded" : "no memory for a node";
  } else {
    // ggml lists its four axes innermost first. All are kept, so that a lone token still has its axis.
    int64_t shape[GGML_MAX_DIMS], strides_bytes[GGML_MAX_DIMS];
    for (int axis = 0; axis < GGML_MAX_DIMS; ++axis) {
      shape[axis] = node->ne[GGML_MAX_DIMS - 1 - axis];
      strides_bytes[axis] = (int64_t)node->nb[GGML_MAX_DIMS - 1 - axis];
    }
    ggml_backend_tensor_get(node, data, 0, ggml_nbytes(node));
    recorder->failure = opdiff_tap(&recorder->recording, node->name, dtype, data, GGML_MAX_DIMS, shape,
                                   ggml_is_contiguous(node) ? NULL : strides_bytes, NULL, 0);
  }
  free(data);
  return !recorder->failure;
}

static void Decode(Recorder* recorder, struct llama_context* context, const llama_token* tokens, int first, int count) {
  const int64_t shape[] = {1, count};
  recorder->failure = OPDIFF_TAP(&recorder->recording, "tokens", OPDIFF_INT32, tokens + first, 2, shape, NULL);
  struct llama_batch batch = llama_batch_init(count, 0, 1);
  batch.n_tokens = count;
  for (int i = 0; i < count; ++i) {
    batch.token[i] = tokens[first + i];
    batch.pos[i] = first + i;
    batch.n_seq_id[i] = 1;
    batch.seq_id[i][0] = 0;
    batch.logits[i] = true;  // The last layer computes only the tokens whose logits are asked for.
  }
  if (llama_decode(context, batch) != 0 && !recorder->failure) recorder->failure = "llama_decode failed";
  llama_batch_free(batch);
}

static void Run(Recorder* recorder, struct llama_model* model, const llama_token* tokens, int count, int single) {
  struct llama_context_params parameters = llama_context_default_params();
  parameters.n_ctx = parameters.n_batch = parameters.n_ubatch = (uint32_t)count;
  parameters.cb_eval = OnNode;
  parameters.cb_eval_user_data = recorder;
  struct llama_context* context = llama_init_from_model(model, parameters);
  if (!context) {
    recorder->failure = "llama_init_from_model failed";
    return;
  }
  if (single < count) Decode(recorder, context, tokens, 0, count - single);
  for (int i = count - single; i < count && !recorder->failure; ++i) Decode(recorder, context, tokens, i, 1);
  llama_free(context);
}

static void PrintErrors(enum ggml_log_level level, const char* text, void* unused) {
  (void)unused;
  if (level == GGML_LOG_LEVEL_ERROR) fputs(text, stderr);
}

// Returns -1 unless the text is a whole number.
static int ParseCount(const char* text) {
  char* end;
  const long number = strtol(text, &end, 10);
  return *text && !*end && number >= 0 && number <= INT32_MAX ? (int)number : -1;
}

int main(int argc, char** argv) {
  const bool decodes = argc > 4 && strcmp(argv[3], "--decode") == 0;
  const int single = decodes ? ParseCount(argv[4]) : 0, first = decodes ? 5 : 3, count = argc - first;
  llama_token* tokens = count > 0 ? malloc((size_t)count * sizeof *tokens) : NULL;
  bool is_valid = tokens && single >= 0 && single <= count;
  for (int i = 0; is_valid && i < count; ++i) is_valid = (tokens[i] = ParseCount(argv[first + i])) >= 0;
  if (!is_valid) {
    fputs("usage: record_llama MODEL.gguf FOLDER [--decode K] TOKEN...\n", stderr);
    return 2;
  }

  llama_log_set(PrintErrors, NULL);
  ggml_backend_load_all();
  llama_backend_init();
  struct llama_model* model = llama_model_load_from_file(argv[1], llama_model_default_params());
  if (!model) return 1;
  Recorder recorder;
  recorder.failure = opdiff_open(&recorder.recording, argv[2], 0, 1);
  if (!recorder.failure) Run(&recorder, model, tokens, count, single);
  const char* error = opdiff_close(&recorder.recording, recorder.failure);
  if (!error) error = recorder.failure;
  if (error) fprintf(stderr, "record_llama: %s\n", error);
  llama_model_free(model);
  llama_backend_free();
  free(tokens);
  return error ? 1 : 0;
}
