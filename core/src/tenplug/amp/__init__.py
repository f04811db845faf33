"""Mixed precision: products in bfloat16 or float16, with weights and sums in float32."""

from tenplug.amp._autocast import autocast
from tenplug.amp._scaler import GradScaler

__all__ = ["GradScaler", "autocast"]
