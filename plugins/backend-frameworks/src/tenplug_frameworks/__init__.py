"""TensorFlow, MindSpore and PaddlePaddle as backends of tenplug.

This file names the three entry points, and `_hooks` has what they do. `_framework` is the small
vocabulary that each of `_tensorflow`, `_mindspore` and `_paddle` speaks. All else is written once,
in that vocabulary: start with `_memory`, `_layout` and `_kernels`.
"""

from tenplug_frameworks._hooks import Hooks

__version__ = "0.1.0"

tensorflow = Hooks(
    "tensorflow",
    __version__,
    oldest=(2, 22),
    quiet={"TF_CPP_MIN_LOG_LEVEL": "3"},
    environment=("CUDA_VISIBLE_DEVICES",),
)
mindspore = Hooks(
    "mindspore",
    __version__,
    oldest=(2, 10),
    quiet={"GLOG_v": "3"},
    environment=("ASCEND_RT_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"),
)
paddle = Hooks(
    "paddle",
    __version__,
    oldest=(3, 3),
    quiet={"GLOG_minloglevel": "2"},
    environment=("CUDA_VISIBLE_DEVICES", "CUSTOM_DEVICE_ROOT"),
)
