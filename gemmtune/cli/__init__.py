"""Arguments, progress and messages. Nothing here may import torch: errors must come at once."""
