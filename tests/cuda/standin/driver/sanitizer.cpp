// The checks that g++ compiles into kernels call these. The records are those of libubsan.
#include "api.h"
#include "device/abi.h"

namespace standin {
namespace {

struct SourceLocation {
  const char* file;
  unsigned line, column;

  std::string text() const { return std::string(" at ") + file + ":" + std::to_string(line); }
};

struct TypeMismatch {
  SourceLocation where;
  const void* type;
  unsigned char log_alignment;
};

}  // namespace

extern "C" void __ubsan_handle_type_mismatch_v1_abort(const void* record, void* address) {
  const auto& mismatch = *static_cast<const TypeMismatch*>(record);
  fault(CUDA_ERROR_MISALIGNED_ADDRESS, hex(address) + " is not aligned to " +
                                           std::to_string(1 << mismatch.log_alignment) + " bytes" +
                                           mismatch.where.text());
}

extern "C" void __ubsan_handle_out_of_bounds_abort(const void* record, void*) {
  const auto& where = *static_cast<const SourceLocation*>(record);
  fault(CUDA_ERROR_ILLEGAL_ADDRESS, "an index is outside its array" + where.text());
}

// A device clamps the count and the host wraps it, so that neither result would prove anything.
extern "C" void __ubsan_handle_shift_out_of_bounds_abort(const void* record, void*, void*) {
  const auto& where = *static_cast<const SourceLocation*>(record);
  fault(CUDA_ERROR_LAUNCH_FAILED, "a shift count is out of range" + where.text());
}

void trap(const char* why, bool is_assertion) {
  if (is_assertion) fault(CUDA_ERROR_ASSERT, std::string("assertion failed: ") + why);
  fault(CUDA_ERROR_LAUNCH_FAILED, why);
}

}  // namespace standin
