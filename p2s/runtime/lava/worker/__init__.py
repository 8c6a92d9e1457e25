"""What runs in the supervised process group. Only these modules import Lava."""
