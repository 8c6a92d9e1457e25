"""Training's kernels on a GPU, in Triton. They always compute in float32."""
