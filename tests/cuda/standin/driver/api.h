// What every entry point shares: the lock, the counters, and the way a call is refused.
#pragma once

#include <cuda.h>

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "standin.h"

namespace standin {

// Thrown to end a call. Only misuse has a reason, which is written on stderr.
struct Refusal {
  CUresult error;
  std::string why = "";
};

inline void require(bool condition, CUresult error, const char* why) {
  if (!condition) throw Refusal{error, why};
}

// Returns what a pointer parameter points to.
template <class T>
T& out(T* pointer) {
  require(pointer, CUDA_ERROR_INVALID_VALUE, "the place for the result is null");
  return *pointer;
}

// Runs `body` under the driver's one lock, provided that cuInit has succeeded in this process.
CUresult locked(const char* function, const std::function<void()>& body);

// The same, for one of the driver's own entry points: counted, and made to fail on request.
CUresult call(const char* function, const std::function<void()>& body);

// How many of a kind of resource are held, as `standin_live` reports.
long& live(const std::string& kind);

long number_option(const std::string& name, long otherwise);
std::string hex(const void* address);

// State is never destroyed, since other threads may call in while the process exits.
template <class T>
T& forever() {
  static T* const value = new T;
  return *value;
}

// The objects behind one type of handle. No handle is given out twice, so a stale one is noticed.
template <class Handle, class T>
class Handles {
 public:
  explicit Handles(const char* kind) : kind_(kind) {}

  Handle add(std::shared_ptr<T> object) {
    const auto handle = reinterpret_cast<Handle>(next_ += 16);
    objects_[handle] = std::move(object);
    ++live(kind_);
    return handle;
  }

  const std::shared_ptr<T>& at(Handle handle) const {
    const auto found = objects_.find(handle);
    if (found != objects_.end()) return found->second;
    throw Refusal{CUDA_ERROR_INVALID_HANDLE, hex(handle) + " is none of the live " + kind_};
  }

  template <class Predicate>
  void remove_if(Predicate doomed) {
    live(kind_) -= std::erase_if(objects_, [&](auto& entry) { return doomed(*entry.second); });
  }

  void remove(Handle handle) { live(kind_) -= objects_.erase(handle); }

 private:
  std::string kind_;
  std::map<Handle, std::shared_ptr<T>> objects_;
  std::uintptr_t next_ = reinterpret_cast<std::uintptr_t>(this) << 16;
};

}  // namespace standin
