// Expands both tables, with whichever of their macros the including file has defined.

#ifndef TYPE
#define TYPE(name, meaning)
#endif
#ifndef OPAQUE
#define OPAQUE(name)
#endif
#ifndef ENUM
#define ENUM(name)
#endif
#ifndef CONSTANT
#define CONSTANT(type, name, value)
#endif
#ifndef FUNCTION
#define FUNCTION(result, name, ...)
#endif
#ifndef OPERATOR
#define OPERATOR(name, ...)
#endif

// clang-format off
#include "cann/runtime.def"
#include "cann/aclnn.def"
// clang-format on

#undef TYPE
#undef OPAQUE
#undef ENUM
#undef CONSTANT
#undef FUNCTION
#undef OPERATOR
