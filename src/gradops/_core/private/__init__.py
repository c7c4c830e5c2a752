"""Every private name of torch, Triton and Numba that gradops uses, each behind a guard."""
