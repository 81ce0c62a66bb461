"""Fronts in the shape of other libraries: `miopen`, `cudnn`, `tvm`, `migraphx`, `baracuda` and `scipy`."""
