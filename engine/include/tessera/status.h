// How the library reports failure. It throws nothing, prints nothing and never ends the process.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#define TESSERA_EXPORT __attribute__((visibility("default")))

namespace tessera {

// Success, or the kind of a failure with a message for people. A plain value.
class [[nodiscard]] Status {
 public:
  // The first five are also the command line's exit codes.
  enum class Code : uint8_t {
    kOk = 0,
    kFailed = 1,      // While running: I/O, the device, a lost rank, divergence.
    kBadJob = 2,      // A setting or an argument is wrong.
    kBadData = 3,     // An example, a file or a saved model is.
    kDoesNotFit = 4,  // In the memory that it may have.
    kCancelled = 5,
  };

  // The failures that a program may act on, beyond their kind. Later releases may add some.
  enum class Reason : uint8_t {
    kOther,
    kDiverged,          // The loss, a weight or a prediction is not finite.
    kNewerFormat,       // A later release wrote the file, which may well be whole.
    kPermissionDenied,  // By a file system or a store.
  };

  Status() = default;
  Status(Code code, std::string message, Reason reason = Reason::kOther, std::vector<std::string> fields = {})
      : code_(code), reason_(reason), message_(std::move(message)), fields_(std::move(fields)) {}

  bool ok() const { return code_ == Code::kOk; }
  Code code() const { return code_; }
  Reason reason() const { return reason_; }
  // Names the place, the cause and a remedy. Its wording may change between releases.
  const std::string& message() const { return message_; }
  // The job's fields that it concerns, such as "machine.host_memory", in the order of the message.
  const std::vector<std::string>& fields() const { return fields_; }

 private:
  Code code_ = Code::kOk;
  Reason reason_ = Reason::kOther;
  std::string message_;
  std::vector<std::string> fields_;
};

// A value, or the failure that took its place. Reaching for the value of a failure is a bug in the caller,
// and throws std::bad_optional_access.
template <typename T>
class [[nodiscard]] StatusOr {
 public:
  // NOLINTBEGIN(google-explicit-constructor): so that a function can return either.
  StatusOr(T value) : value_(std::move(value)) {}
  StatusOr(Status failure)
      : status_(failure.ok() ? Status(Status::Code::kFailed, "a StatusOr was given no value")
                             : std::move(failure)) {}
  // NOLINTEND(google-explicit-constructor)

  bool ok() const { return value_.has_value(); }
  const Status& status() const { return status_; }

  T& operator*() & { return value_.value(); }
  const T& operator*() const& { return value_.value(); }
  T operator*() && { return std::move(value_).value(); }
  T* operator->() { return &value_.value(); }
  const T* operator->() const { return &value_.value(); }

 private:
  Status status_;
  std::optional<T> value_;
};

}  // namespace tessera
