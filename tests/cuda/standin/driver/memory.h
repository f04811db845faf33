// Device memory and pinned memory: poisoned when fresh, fenced, and never at an address used
// before.
#pragma once

#include "contexts.h"

namespace standin {

// NaN in every floating type, and no valid bool.
constexpr unsigned char kPoison = 0xff;

struct Allocation {
  char* start;
  std::size_t size;
  Context* context;
  bool pinned;
  unsigned flags;
  bool freed = false;
};

// The live allocation that holds the whole range, or null.
const Allocation* allocation_of(const void* address, std::size_t bytes);

// Says where an address lies, for a message.
std::string whereabouts(const void* address);

// Faults if anything has written to the bytes that round an allocation up to whole pages.
void check_margins();

// Maps `bytes` between two pages that fault.
char* map_fenced(std::size_t bytes);
std::size_t whole_pages(std::size_t bytes);

// Where the processor has protection keys, a thread can touch a device's memory only while allowed.
int new_protection_key();
void allow_access(const Context& context, bool allowed);

void free_memory(Context& context);

}  // namespace standin
