#include "cann/api.h"

#include <dlfcn.h>

#include <string_view>

namespace tenplug::ascend {
namespace {

template <class Function>
void resolve(Libraries libraries, const std::string& name, Function*& function) {
  function = reinterpret_cast<Function*>(find_symbol(libraries, name));
  if (!function) throw std::runtime_error("the symbol " + name + " is missing");
}

}  // namespace

void* find_symbol(Libraries libraries, const std::string& name) {
  for (void* library : libraries) {
    if (void* address = dlsym(library, name.c_str())) return address;
  }
  return nullptr;
}

void load_functions(Libraries libraries) {
#define FUNCTION(result, name, ...) resolve(libraries, #name, name);
#include "cann/declarations.h"
}

void fail(int code, const std::string& call) {
  std::string message = "ascend: " + call + " failed with error " + std::to_string(code) + ".";
  if (const char* detail = aclGetRecentErrMsg(); detail && *detail) {
    const std::string_view text = detail;
    message.append(" CANN says: ").append(text.substr(0, text.find_last_not_of(" \r\n") + 1));
  }
  // aclnn has one status for all errors of the runtime, so there only the message tells.
  const bool no_room = code == ACL_ERROR_RT_MEMORY_ALLOCATION || code == ACL_ERROR_BAD_ALLOC ||
                       message.find("EL0004") != std::string::npos;
  if (no_room) throw NoRoom(message);
  throw std::runtime_error(message);
}

}  // namespace tenplug::ascend
