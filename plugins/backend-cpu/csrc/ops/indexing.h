// Reading and writing at the positions that an int64 tensor gives along one axis.
#pragma once

#include <string>

#include "layout/layout.h"
#include "runtime/kernel.h"

namespace tenplug::cpu {

struct IndexRule {
  int axis;
  bool wrap;           // Whether a negative index counts from the end.
  std::string origin;  // The op to name in an error.
};

Kernel gather(const Layout& x, const Layout& index, const Layout& out, const IndexRule& rule);

// Checks every index before it writes anything.
Kernel scatter(const Layout& x, const Layout& index, const Layout& values, const Layout& out,
               const IndexRule& rule, bool add);

}  // namespace tenplug::cpu
