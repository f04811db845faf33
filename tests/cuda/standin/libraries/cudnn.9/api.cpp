// cuDNN's backend API, as far as its frontend uses it for convolutions and attention.
#include <cstdio>

#include "graph.h"
#include "standin.h"

using namespace standin;
using namespace standin::cudnn;

struct cudnnContext {
  int device;
  cudaStream_t stream = nullptr;
};

namespace {

thread_local std::string last_error;

template <class Work>
cudnnStatus_t guarded(const Work& work) {
  try {
    work();
    return CUDNN_STATUS_SUCCESS;
  } catch (const Refusal& refusal) {
    last_error = refusal.why;
    if (CUDNN_STATUS_CATEGORY(refusal.status) == CUDNN_STATUS_BAD_PARAM) {
      complain("cuDNN: " + refusal.why);
    }
    return refusal.status;
  }
}

void count(const char* function, cudnnStatus_t usual) {
  const auto status = static_cast<cudnnStatus_t>(injected_failure(function, usual));
  require(status == CUDNN_STATUS_SUCCESS, "a test asked for this failure", status);
}

int device_in_use() {
  int device;
  require(current_device(&device) == CUDA_SUCCESS, "no usable context is current");
  return device;
}

Descriptor& inside(cudnnBackendDescriptor_t opaque) {
  require(opaque, "a descriptor is null");
  return *static_cast<Descriptor*>(opaque);
}

size_t bytes_of(cudnnBackendAttributeType_t type) {
  if (type == CUDNN_TYPE_BOOLEAN || type == CUDNN_TYPE_CHAR) return 1;
  const bool wide = type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_DOUBLE ||
                    type == CUDNN_TYPE_VOID_PTR || type == CUDNN_TYPE_HANDLE;
  return wide ? 8 : 4;
}

template <class T>
void keep(Descriptor& descriptor, Name name, const std::vector<T>& items) {
  const auto* bytes = reinterpret_cast<const char*>(items.data());
  descriptor.values[name].assign(bytes, bytes + items.size() * sizeof(T));
}

// Gives the heuristics a configuration for each engine. The fallback list adds none.
void find_engines(Descriptor& heuristics) {
  auto& results = heuristics.parts[CUDNN_ATTR_ENGINEHEUR_RESULTS];
  if (heuristics.one<cudnnBackendHeurMode_t>(CUDNN_ATTR_ENGINEHEUR_MODE) ==
      CUDNN_HEUR_MODE_FALLBACK) {
    return;
  }
  const Descriptor& graph = heuristics.part(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH);
  for (const auto& [notes, compiles] : engines_for(operations_of(graph))) {
    Descriptor engine{CUDNN_BACKEND_ENGINE_DESCRIPTOR, true};
    engine.parts[CUDNN_ATTR_ENGINE_OPERATION_GRAPH] = {std::make_shared<Descriptor>(graph)};
    keep(engine, CUDNN_ATTR_ENGINE_GLOBAL_INDEX, Sizes{int64_t(results.size())});
    keep(engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, notes);
    keep(engine, CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE,
         std::vector(compiles, CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION));
    Descriptor configuration{CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, true};
    configuration.parts[CUDNN_ATTR_ENGINECFG_ENGINE] = {std::make_shared<Descriptor>(engine)};
    configuration.parts[CUDNN_ATTR_ENGINECFG_KNOB_CHOICES] = {};
    keep(configuration, CUDNN_ATTR_ENGINECFG_WORKSPACE_SIZE, Sizes{kWorkspaceBytes});
    keep(configuration, CUDNN_ATTR_ENGINECFG_SHARED_MEMORY_USED, std::vector<int32_t>{0});
    results.push_back(std::make_shared<Descriptor>(configuration));
  }
}

// What an execution plan runs, and where.
struct Plan {
  std::vector<Operation> graph;
  Engine engine;
  int device;

  explicit Plan(const Descriptor& plan) {
    const Descriptor& chosen =
        plan.part(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG).part(CUDNN_ATTR_ENGINECFG_ENGINE);
    const Descriptor& operations = chosen.part(CUDNN_ATTR_ENGINE_OPERATION_GRAPH);
    graph = operations_of(operations);
    engine = engines_for(graph).at(chosen.one<int64_t>(CUDNN_ATTR_ENGINE_GLOBAL_INDEX));
    device = operations.one<cudnnHandle_t>(CUDNN_ATTR_OPERATIONGRAPH_HANDLE)->device;
    require(device == device_in_use(), "the plan is of another device");
  }
};

Pack unpack(const Descriptor& given, const Plan& plan) {
  const auto uids = given.list<int64_t>(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
  const auto addresses = given.list<void*>(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS);
  require(uids.size() == addresses.size(), "a variant pack has not as many pointers as ids");
  Pack pack{.workspace = given.one<void*>(CUDNN_ATTR_VARIANT_PACK_WORKSPACE)};
  require(reachable(pack.workspace, kWorkspaceBytes), "the workspace is not in device memory");
  for (size_t i = 0; i < uids.size(); ++i) pack.addresses[uids[i]] = addresses[i];

  for (const Operation& operation : plan.graph) {
    for (const auto& [name, parts] : operation.descriptor->parts) {
      if (parts.at(0)->kind != CUDNN_BACKEND_TENSOR_DESCRIPTOR) continue;
      const Tensor tensor(*parts[0]);
      if (tensor.is_virtual) continue;
      void* address = pack.addresses[tensor.uid];
      require(address, "a tensor has no pointer", CUDNN_STATUS_BAD_PARAM_NULL_POINTER);
      if (tensor.by_value) {
        pack.numbers[tensor.uid] = read(address, 0, tensor.element);
        continue;
      }
      require(reinterpret_cast<uintptr_t>(address) % tensor.alignment == 0,
              "a tensor is less aligned than it was said to be",
              CUDNN_STATUS_BAD_PARAM_MISALIGNED_POINTER);
      require(reachable(address, tensor.span_bytes()), "a tensor is not in device memory");
    }
  }
  return pack;
}

}  // namespace

size_t cudnnGetVersion() {
  return std::stoul(option("cudnn_version", std::to_string(CUDNN_VERSION)));
}

const char* cudnnGetErrorString(cudnnStatus_t status) {
  if (status == CUDNN_STATUS_SUCCESS) return "CUDNN_STATUS_SUCCESS";
  if (status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED) {
    return "CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED";
  }
  constexpr const char* kCategories[] = {
      "CUDNN_STATUS_NOT_INITIALIZED", "CUDNN_STATUS_BAD_PARAM", "CUDNN_STATUS_NOT_SUPPORTED",
      "CUDNN_STATUS_INTERNAL_ERROR", "CUDNN_STATUS_EXECUTION_FAILED"};
  return kCategories[std::clamp(status / 1000, 1, 5) - 1];
}

// Reading the message clears it.
void cudnnGetLastErrorString(char* message, size_t size) {
  std::snprintf(message, size, "%s", last_error.c_str());
  last_error.clear();
}

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  return guarded([&] {
    count("cudnnCreate", CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED);
    *handle = new cudnnContext{device_in_use()};
  });
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetStream(cudnnHandle_t handle, cudaStream_t* stream) {
  *stream = handle->stream;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t kind,
                                           cudnnBackendDescriptor_t* descriptor) {
  *descriptor = new Descriptor{kind};
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) {
  delete static_cast<Descriptor*>(descriptor);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t opaque, Name name,
                                       cudnnBackendAttributeType_t type, int64_t length,
                                       const void* items) {
  return guarded([&] {
    Descriptor& descriptor = inside(opaque);
    require(!descriptor.finalized, "a finalized descriptor was changed");
    if (type != CUDNN_TYPE_BACKEND_DESCRIPTOR) {
      const auto* bytes = static_cast<const char*>(items);
      return descriptor.values[name].assign(bytes, bytes + length * bytes_of(type));
    }
    descriptor.parts[name].clear();
    for (int64_t i = 0; i < length; ++i) {
      const Descriptor& part = inside(static_cast<const cudnnBackendDescriptor_t*>(items)[i]);
      require(part.finalized, "a descriptor is not finalized");
      descriptor.parts[name].push_back(std::make_shared<Descriptor>(part));
    }
  });
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t const opaque, Name name,
                                       cudnnBackendAttributeType_t type, int64_t room,
                                       int64_t* length, void* items) {
  return guarded([&] {
    const Descriptor& descriptor = inside(opaque);
    require(descriptor.finalized, "a descriptor is not finalized");
    require(descriptor.has(name), ("no attribute " + std::to_string(name)).c_str());
    const bool nested = type == CUDNN_TYPE_BACKEND_DESCRIPTOR;
    const int64_t all = nested ? descriptor.parts.at(name).size()
                               : descriptor.values.at(name).size() / bytes_of(type);
    const int64_t given = items ? std::min(all, room) : 0;
    if (length) *length = items && room ? given : all;
    for (int64_t i = 0; nested && i < given; ++i) {
      inside(static_cast<cudnnBackendDescriptor_t*>(items)[i]) = *descriptor.parts.at(name)[i];
    }
    if (!nested && given)
      std::memcpy(items, descriptor.values.at(name).data(), given * bytes_of(type));
  });
}

// Tests can count, or fail, "cudnnPlan" and "cudnnCompile".
cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t opaque) {
  return guarded([&] {
    Descriptor& descriptor = inside(opaque);
    if (descriptor.kind == CUDNN_BACKEND_TENSOR_DESCRIPTOR) {
      static_cast<void>(Tensor(descriptor));
    } else if (descriptor.kind == CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR) {
      count("cudnnPlan", CUDNN_STATUS_NOT_SUPPORTED);
      require(descriptor.one<cudnnHandle_t>(CUDNN_ATTR_OPERATIONGRAPH_HANDLE)->device ==
                  device_in_use(),
              "the handle is of another device");
      const int64_t engines = engines_for(operations_of(descriptor)).size();
      keep(descriptor, CUDNN_ATTR_OPERATIONGRAPH_ENGINE_GLOBAL_COUNT, Sizes{engines});
    } else if (descriptor.kind == CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR) {
      find_engines(descriptor);
    } else if (descriptor.kind == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) {
      if (Plan(descriptor).engine.compiles) {
        count("cudnnCompile", CUDNN_STATUS_INTERNAL_ERROR_COMPILATION_FAILED);
        require(option("cudnn_compiler") != "broken", "NVRTC has failed",
                CUDNN_STATUS_INTERNAL_ERROR_COMPILATION_FAILED);
      }
      keep(descriptor, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, Sizes{kWorkspaceBytes});
    }
    descriptor.finalized = true;
  });
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t opaque,
                                  cudnnBackendDescriptor_t variant) {
  return guarded([&] {
    count("cudnnBackendExecute", CUDNN_STATUS_EXECUTION_FAILED);
    require(inside(opaque).finalized && inside(variant).finalized, "a descriptor is not finalized");
    const Plan plan(inside(opaque));
    require(handle->device == plan.device, "the handle is of another device");
    const Pack pack = unpack(inside(variant), plan);
    const auto work = [plan, pack] { evaluate(plan.graph, plan.engine, pack); };
    require(enqueue(handle->stream, "cudnnBackendExecute", work) == CUDA_SUCCESS,
            "the stream refused the work", CUDNN_STATUS_EXECUTION_FAILED_CUDA_DRIVER);
  });
}
