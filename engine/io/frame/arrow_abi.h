// The layouts that Apache Arrow's C data and stream interfaces fix. Using them takes no part of Arrow.
#pragma once

#include <cstdint>

struct ArrowSchema {
  const char* format;
  const char* name;
  const char* metadata;
  int64_t flags;
  int64_t n_children;
  ArrowSchema** children;
  ArrowSchema* dictionary;
  void (*release)(ArrowSchema*);
  void* private_data;
};

struct ArrowArray {
  int64_t length;
  int64_t null_count;
  int64_t offset;
  int64_t n_buffers;
  int64_t n_children;
  const void** buffers;
  ArrowArray** children;
  ArrowArray* dictionary;
  void (*release)(ArrowArray*);
  void* private_data;
};

struct ArrowArrayStream {
  int (*get_schema)(ArrowArrayStream*, ArrowSchema*);
  int (*get_next)(ArrowArrayStream*, ArrowArray*);
  const char* (*get_last_error)(ArrowArrayStream*);
  void (*release)(ArrowArrayStream*);
  void* private_data;
};

namespace tessera::engine {

// Releases one of those when it ends. They may be moved by copying their bytes.
template <typename Struct>
struct Owned : Struct {
  Owned() : Struct{} {}
  explicit Owned(Struct& other) : Struct(other) { other.release = nullptr; }
  Owned(Owned&& other) noexcept : Owned(static_cast<Struct&>(other)) {}
  ~Owned() {
    if (this->release != nullptr) this->release(this);
  }
};

}  // namespace tessera::engine
