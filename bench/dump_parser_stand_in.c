// msaccucmp has CANN's libascend_dump_parser.so turn each dump's protobuf header into JSON. This stands in for that one
// function, printing as protobuf does with field names kept, enums as numbers and defaults shown.

#include <stdint.h>
#include <stdio.h>
#include <string.h>

typedef const unsigned char* Cursor;
typedef enum { kInt32, kUInt64, kString, kMessage, kMessages, kUInt64s } Kind;
typedef struct Field {
  unsigned number;  // 0 ends a list.
  const char* name;
  Kind kind;
  const struct Field* fields;
} Field;

static const Field kShape[] = {{1, "dim", kUInt64s}, {0}};
static const Field kOutput[] = {{1, "data_type", kInt32},
                                {2, "format", kInt32},
                                {3, "shape", kMessage, kShape},
                                {6, "size", kUInt64},
                                {7, "original_shape", kMessage, kShape},
                                {8, "sub_format", kInt32},
                                {9, "address", kUInt64},
                                {11, "offset", kUInt64},
                                {0}};
static const Field kInput[] = {{1, "data_type", kInt32},
                               {2, "format", kInt32},
                               {3, "shape", kMessage, kShape},
                               {5, "size", kUInt64},
                               {6, "original_shape", kMessage, kShape},
                               {7, "sub_format", kInt32},
                               {8, "address", kUInt64},
                               {9, "offset", kUInt64},
                               {0}};
static const Field kBuffer[] = {{1, "buffer_type", kInt32}, {3, "size", kUInt64}, {0}};
static const Field kSpace[] = {{1, "type", kInt32}, {3, "size", kUInt64}, {0}};
static const Field kAttribute[] = {{1, "name", kString}, {2, "value", kString}, {0}};
static const Field kHeader[] = {{1, "version", kString},
                                {2, "dump_time", kUInt64},
                                {3, "output", kMessages, kOutput},
                                {4, "input", kMessages, kInput},
                                {5, "buffer", kMessages, kBuffer},
                                {6, "op_name", kString},
                                {7, "attr", kMessages, kAttribute},
                                {8, "space", kMessages, kSpace},
                                {0}};

// One occurrence of a field: a number, or the bytes from `first` to `last`.
typedef struct {
  unsigned long long number;
  Cursor first, last;
} Item;

static unsigned long long ReadVarint(Cursor* at, Cursor end) {
  unsigned long long value = 0;
  for (int shift = 0; *at < end && shift < 64; shift += 7) {
    const int byte = *(*at)++;
    value |= (byte & 127ULL) << shift;
    if (byte < 128) break;
  }
  return value;
}

// Moves past the field's next occurrence. Returns 0 if there is none.
static int FindNext(Cursor* at, Cursor end, unsigned number, Item* item) {
  while (*at < end) {
    const unsigned long long key = ReadVarint(at, end);
    Item found = {ReadVarint(at, end), NULL, NULL};
    if ((key & 7) == 2) {
      if (found.number > (unsigned long long)(end - *at)) return 0;
      found.first = *at;
      found.last = *at += found.number;
    }
    if (key >> 3 != number) continue;
    *item = found;
    return 1;
  }
  return 0;
}

static void PrintMessage(FILE* out, Cursor begin, Cursor end, const Field* field);

static void PrintItem(FILE* out, const Field* field, Item item) {
  if (field->fields != NULL) {
    PrintMessage(out, item.first, item.last, field->fields);
  } else if (field->kind == kInt32) {
    fprintf(out, "%d", (int)item.number);
  } else if (field->kind == kString) {
    fputc('"', out);
    for (Cursor at = item.first; at < item.last; ++at) {
      fprintf(out, *at < 32 || *at == '"' || *at == '\\' ? "\\u%04x" : "%c", *at);
    }
    fputc('"', out);
  } else if (item.first == NULL) {
    fprintf(out, "\"%llu\"", item.number);
  } else {
    for (Cursor at = item.first; at < item.last;) {
      if (at > item.first) fputc(',', out);
      fprintf(out, "\"%llu\"", ReadVarint(&at, item.last));
    }
  }
}

static void PrintMessage(FILE* out, Cursor begin, Cursor end, const Field* field) {
  fputc('{', out);
  for (int printed = 0; field->number != 0; ++field) {
    Cursor at = begin;
    Item item = {0, NULL, NULL};
    int found = FindNext(&at, end, field->number, &item);
    if (!found && field->kind == kMessage) continue;
    fprintf(out, "%s\"%s\":", printed++ ? "," : "", field->name);
    if (field->kind != kMessages && field->kind != kUInt64s) {
      PrintItem(out, field, item);
      continue;
    }
    fputc('[', out);
    for (int count = 0; found; found = FindNext(&at, end, field->number, &item)) {
      if (count++) fputc(',', out);
      PrintItem(out, field, item);
    }
    fputc(']', out);
  }
  fputc('}', out);
}

int ParseDumpProtoToJson(Cursor data, size_t size_bytes, const char* path) {
  uint64_t header_bytes = 0;
  if (size_bytes < sizeof(header_bytes)) return -1;
  memcpy(&header_bytes, data, sizeof(header_bytes));
  data += sizeof(header_bytes);
  FILE* out = header_bytes <= size_bytes - sizeof(header_bytes) ? fopen(path, "w") : NULL;
  if (out == NULL) return -1;
  PrintMessage(out, data, data + header_bytes, kHeader);
  return fclose(out);
}
