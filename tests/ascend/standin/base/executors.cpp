// The two phases of an aclnn call.
#include <cstring>
#include <map>
#include <memory>

#include "base/op.h"
#include "runtime/memory.h"
#include "runtime/streams.h"

namespace cann {
namespace {

struct Executor {
  std::string first_phase;
  void* context;
  Op op = {};
  Kernel kernel = {};
  bool repeatable = false;
};

using Executors = std::map<const void*, std::shared_ptr<Executor>>;

std::shared_ptr<Executor> executor_at(const aclOpExecutor* handle) {
  REQUIRE(handle, kNnNullInside, "the executor is null");
  const auto found = forever<Executors>().find(handle);
  CHECK(found != forever<Executors>().end(), "the executor has been used up or destroyed");
  return found->second;
}

void discard(const aclOpExecutor* handle) {
  forever<Executors>().erase(handle);
  --live("executors");
}

void run(const Executor& executor, const Device& device, void* workspace, uint64_t bytes) {
  executor.op.check_memory(device, workspace, bytes, kCoreFault);
  if (bytes) std::memset(contents(&device, workspace, bytes, "", kCoreFault), kPoison, bytes);
  executor.kernel();
}

// aclnn has one status for whatever the runtime refuses.
template <class Use>
auto through_runtime(Use use) {
  try {
    return use();
  } catch (Refusal& refusal) {
    refusal.status = kNnRuntime;
    throw;
  }
}

}  // namespace

int plan(const char* function, const std::function<Kernel(Op&)>& check, uint64_t* workspaceSize,
         aclOpExecutor** executor) {
  return call(function, [&] {
    REQUIRE(workspaceSize && executor, kNnNullPointer, "workspaceSize or executor is null");
    void* context = through_runtime([] { return current().context; });
    const std::shared_ptr<Executor> made(new Executor{function, context});
    made->kernel = check(made->op);
    made->op.check_aliasing();
    *workspaceSize = made->op.workspace_bytes();
    *executor = static_cast<aclOpExecutor*>(new_handle());
    forever<Executors>()[*executor] = made;
    ++live("executors");
  });
}

int launch(const char* function, void* workspace, uint64_t workspaceSize, aclOpExecutor* handle,
           void* stream) {
  bool entered = false;
  const int status = call(function, [&] {
    entered = true;
    const std::shared_ptr<const Executor> executor = executor_at(handle);
    if (!executor->repeatable) discard(handle);
    CHECK(executor->first_phase == text("%sGetWorkspaceSize", function), "the executor is from %s",
          executor->first_phase.c_str());
    const Device* device = through_runtime([&] { return &end_of(stream).device(); });
    REQUIRE(device->context == executor->context, kNnRuntime, "the executor is of another context");
    const uint64_t bytes = executor->op.workspace_bytes();
    CHECK(workspaceSize >= bytes, "the workspace has %lu bytes, but needs %lu", workspaceSize,
          bytes);
    REQUIRE(workspace || bytes == 0, kNnNullPointer, "the workspace is null");
    executor->op.check_descriptors_live();
    executor->op.check_memory(*device, workspace, bytes, kNnInvalidParam);
    enqueue(stream, function, [=] { run(*executor, *device, workspace, bytes); });
  });
  // An injected failure uses the executor up, as any other does.
  if (!entered && !in_forked_child()) {
    call("", [&] {
      if (!executor_at(handle)->repeatable) discard(handle);
    });
  }
  return status;
}

extern "C" {

int aclSetAclOpExecutorRepeatable(aclOpExecutor* executor) {
  return call(__func__, [&] { executor_at(executor)->repeatable = true; });
}

int aclDestroyAclOpExecutor(aclOpExecutor* executor) {
  return call(__func__, [&] {
    CHECK(executor_at(executor)->repeatable, "the executor was not made repeatable");
    discard(executor);
  });
}

}  // extern "C"
}  // namespace cann
