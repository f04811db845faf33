// An allocator that keeps freed memory for reuse, over any source of raw memory.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <new>
#include <optional>
#include <string>
#include <utility>

namespace tenplug {

// The figures of `tenplug.plugin.MemoryStats`.
struct MemoryStats {
  size_t allocated = 0;
  size_t reserved = 0;
  size_t peak_allocated = 0;
  size_t peak_reserved = 0;
  size_t allocations = 0;
  size_t cache_hits = 0;
  std::optional<size_t> limit;
};

class OutOfMemory : public std::bad_alloc {
 public:
  OutOfMemory(size_t requested, const MemoryStats& stats)
      : message_("out of memory: cannot allocate " + std::to_string(requested) + " bytes with " +
                 std::to_string(stats.allocated) + " bytes in use" +
                 (stats.limit ? " and a limit of " + std::to_string(*stats.limit) + "." : ".")) {}

  const char* what() const noexcept override { return message_.c_str(); }

 private:
  std::string message_;
};

// Thread-safe. `Source` provides:
//
//   void* acquire(size_t bytes);  // Null if there is no room. `bytes` is a multiple of 64.
//   void release(void* data, size_t bytes);
//   void guard(void* data, size_t usable, size_t bytes);  // Lets a checker fence off the rest.
//   struct Notes;  // What the backend records on a block, such as its streams.
//
// Requests are rounded up to a size class, and a freed block serves only its own class, unless
// lending is on. Blocks are never split, so each can go back to the source alone.
template <class Source>
class CachingAllocator {
 public:
  class Block {
   public:
    // Returns a block with one reference over memory that someone else owns, and keeps alive.
    static Block* over(void* data, size_t bytes) {
      Block* block = new Block;
      block->data_ = static_cast<char*>(data);
      block->size_ = bytes;
      block->retain();
      return block;
    }

    char* data() const { return data_; }
    size_t size() const { return size_; }

    void retain() { references_.fetch_add(1, std::memory_order_relaxed); }
    void release() {
      if (references_.fetch_sub(1, std::memory_order_acq_rel) != 1) return;
      if (owner_) return owner_->recycle(this);
      delete this;
    }

    typename Source::Notes notes;

   private:
    friend CachingAllocator;

    CachingAllocator* owner_ = nullptr;
    char* data_ = nullptr;
    size_t size_ = 0;
    size_t capacity_ = 0;
    size_t surplus_ = 0;  // While it is lent, its capacity beyond that of the borrower's class.
    int size_class_ = 0;
    std::atomic<size_t> references_ = 0;
    uint64_t freed_at_ = 0;
    Block* next_ = nullptr;
    Block* previous_ = nullptr;
  };

  // The cache holds at most `cache_limit` bytes, and gives up the blocks that were freed first.
  //
  // Where sizes vary, as with batches of different lengths, each class would come to hold a whole
  // step's blocks. With `lending`, a request whose class has none borrows a larger block, or else
  // replaces a smaller one. Blocks then only grow, so a loop still comes to miss no more.
  CachingAllocator(Source source, size_t cache_limit, bool lending = false)
      : source_(std::move(source)), cache_limit_(cache_limit), lending_(lending) {}

  // Returns a block with one reference, or throws OutOfMemory after emptying the cache.
  Block* allocate(size_t bytes) {
    return allocate(bytes, [](Block&) { return true; });
  }

  // As above, but passes over the cached blocks that `reusable(block)` refuses, such as those that
  // another stream still works on. They may be given back all the same, so `release` must wait.
  template <class Reusable>
  Block* allocate(size_t bytes, const Reusable& reusable) {
    std::lock_guard lock(mutex_);
    if (bytes > kLargestRequest) throw OutOfMemory(bytes, stats_);
    const int size_class = class_of(bytes);
    Block* block = newest(size_class, reusable);
    // Under a limit, what a loan wastes could be the reason to refuse a later request.
    if (!block && lending_ && bytes >= kSmallestLoan && !stats_.limit) {
      block = borrow(size_class, bytes, reusable);
      if (!block) drop_a_smaller_block(size_class);
    }
    if (block) {
      unlink(block);
      ++stats_.cache_hits;
    } else {
      block = reserve(size_class, bytes);
    }
    block->size_ = bytes;
    source_.guard(block->data_, bytes, block->capacity_);
    block->references_.store(1, std::memory_order_relaxed);
    ++stats_.allocations;
    stats_.allocated += bytes;
    stats_.peak_allocated = std::max(stats_.peak_allocated, stats_.allocated);
    most_allocated_ = std::max(most_allocated_, stats_.allocated);
    return block;
  }

  MemoryStats stats() {
    std::lock_guard lock(mutex_);
    return stats_;
  }

  void reset_peaks(bool allocated, bool reserved) {
    std::lock_guard lock(mutex_);
    if (allocated) stats_.peak_allocated = stats_.allocated;
    if (reserved) stats_.peak_reserved = stats_.reserved;
  }

  void empty_cache() {
    std::lock_guard lock(mutex_);
    shrink_cache_to(0);
    most_allocated_ = stats_.allocated;
  }

  void set_limit(std::optional<size_t> bytes) {
    std::lock_guard lock(mutex_);
    stats_.limit = bytes;
    // A cache hit does not look at the limit, so the cache must fit under it.
    make_room_for(0);
  }

  // To hold across `fork`, so that the child finds the lists in order.
  std::mutex& mutex() { return mutex_; }

 private:
  // Classes step by 64 bytes up to 512 and then by a quarter of a power of two, so that rounding
  // wastes less than a fifth of a large block.
  static constexpr int kUnitBits = 6;
  static constexpr int kStepBits = 2;
  static constexpr size_t kLargestRequest = size_t{1} << 60;
  static constexpr int kClasses = 64 << kStepBits;

  // A loan reaches two doublings up, and small blocks are not worth one.
  static constexpr int kLendingClasses = 2 << kStepBits;
  static constexpr size_t kSmallestLoan = 64 << 10;

  static size_t units_before_last(size_t bytes) {
    return (std::max<size_t>(bytes, 1) - 1) >> kUnitBits;
  }

  static int class_of(size_t bytes) {
    const size_t units = units_before_last(bytes);
    const int shift = std::max(static_cast<int>(std::bit_width(units)) - kStepBits - 1, 0);
    return (shift << kStepBits) + static_cast<int>(units >> shift);
  }

  static size_t capacity_of(int size_class) {
    const int shift = std::max((size_class >> kStepBits) - 1, 0);
    return static_cast<size_t>(size_class - (shift << kStepBits) + 1) << (shift + kUnitBits);
  }

  template <class Reusable>
  Block* newest(int size_class, const Reusable& reusable) const {
    Block* block = bins_[size_class].newest;
    while (block && !reusable(*block)) block = block->next_;
    return block;
  }

  // Loans must fit under the peak so far. Else results that are kept, one from each round of a
  // loop, would each take the block of a larger temporary.
  template <class Reusable>
  Block* borrow(int size_class, size_t bytes, const Reusable& reusable) {
    for (int larger = size_class + 1; larger <= size_class + kLendingClasses; ++larger) {
      Block* block = newest(larger, reusable);
      if (!block) continue;
      const size_t surplus = block->capacity_ - capacity_of(size_class);
      const size_t needed = stats_.allocated + bytes;
      const size_t peak = std::max(most_allocated_, needed);
      if (needed + surplus_ + surplus > peak + peak / 8) return nullptr;
      surplus_ += block->surplus_ = surplus;
      return block;
    }
    return nullptr;
  }

  void drop_a_smaller_block(int size_class) {
    for (int smaller = size_class - 1; smaller >= size_class - kLendingClasses; --smaller) {
      if (Block* block = bins_[smaller].oldest) {
        unlink(block);
        return destroy(block);
      }
    }
  }

  Block* reserve(int size_class, size_t requested) {
    size_t capacity = capacity_of(size_class);
    void* data = acquire(capacity);
    if (!data) {
      // Rounding up must not be the reason to refuse. A block below its class is not cached.
      shrink_cache_to(0);
      capacity = (units_before_last(requested) + 1) << kUnitBits;
      data = acquire(capacity);
    }
    Block* block = data ? new (std::nothrow) Block : nullptr;
    if (!block) {
      if (data) source_.release(data, capacity);
      throw OutOfMemory(requested, stats_);
    }
    block->capacity_ = capacity;
    block->owner_ = this;
    block->data_ = static_cast<char*>(data);
    block->size_class_ = size_class;
    stats_.reserved += capacity;
    stats_.peak_reserved = std::max(stats_.peak_reserved, stats_.reserved);
    return block;
  }

  void* acquire(size_t bytes) { return make_room_for(bytes) ? source_.acquire(bytes) : nullptr; }

  void recycle(Block* block) {
    std::lock_guard lock(mutex_);
    stats_.allocated -= block->size_;
    surplus_ -= std::exchange(block->surplus_, 0);
    const bool over_limit = stats_.limit && stats_.reserved > *stats_.limit;
    const bool undersized = block->capacity_ < capacity_of(block->size_class_);
    if (over_limit || undersized || block->capacity_ > cache_limit_) return destroy(block);
    source_.guard(block->data_, 0, block->capacity_);
    link(block);
    shrink_cache_to(cache_limit_);
  }

  bool make_room_for(size_t bytes) {
    if (!stats_.limit) return true;
    const size_t needed = stats_.reserved - cached_ + bytes;
    shrink_cache_to(*stats_.limit - std::min(needed, *stats_.limit));
    return needed <= *stats_.limit;
  }

  void shrink_cache_to(size_t bytes) {
    while (cached_ > bytes) {
      Block* oldest = nullptr;
      for (const Bin& bin : bins_) {
        if (bin.oldest && (!oldest || bin.oldest->freed_at_ < oldest->freed_at_)) {
          oldest = bin.oldest;
        }
      }
      unlink(oldest);
      destroy(oldest);
    }
  }

  void destroy(Block* block) {
    source_.release(block->data_, block->capacity_);
    stats_.reserved -= block->capacity_;
    delete block;
  }

  void link(Block* block) {
    Bin& bin = bins_[block->size_class_];
    block->freed_at_ = ++clock_;
    block->previous_ = nullptr;
    block->next_ = bin.newest;
    (bin.newest ? bin.newest->previous_ : bin.oldest) = block;
    bin.newest = block;
    cached_ += block->capacity_;
  }

  void unlink(Block* block) {
    Bin& bin = bins_[block->size_class_];
    (block->previous_ ? block->previous_->next_ : bin.newest) = block->next_;
    (block->next_ ? block->next_->previous_ : bin.oldest) = block->previous_;
    cached_ -= block->capacity_;
  }

  // The free blocks of one class. The newest is reused first, as it may still be in a cache.
  struct Bin {
    Block* newest = nullptr;
    Block* oldest = nullptr;
  };

  std::mutex mutex_;
  Source source_;
  const size_t cache_limit_;
  const bool lending_;
  size_t cached_ = 0;
  size_t surplus_ = 0;         // That of all blocks.
  size_t most_allocated_ = 0;  // Since the cache was last emptied.
  uint64_t clock_ = 0;
  MemoryStats stats_;
  std::array<Bin, kClasses> bins_;
};

}  // namespace tenplug
