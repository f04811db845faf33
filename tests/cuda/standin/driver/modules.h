// Loaded images, and the launching of their kernels.
#pragma once

#include "contexts.h"

namespace standin {

void unload_modules(Context& context);

}  // namespace standin
