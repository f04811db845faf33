// Runs queued work so that whatever goes wrong in it ruins its context, and not the process.
#pragma once

#include "contexts.h"

namespace standin {

void run_guarded(Context& context, const std::string& name, const std::function<void()>& work);

// The context whose work is running, or null.
Context* working_context();

}  // namespace standin
