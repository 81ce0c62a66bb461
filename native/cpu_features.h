/* Which instructions this processor has and the operating system allows. */
#pragma once

#include <Python.h>

/* A list of LLVM's names, for the features that primlet/engines/cpu/isa.py asks about. */
PyObject *cpu_features(void);
