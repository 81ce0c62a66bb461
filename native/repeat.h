/* A call that Python has checked once. It runs again for arrays just like the first, and declines all others. */
#pragma once

#include <Python.h>

extern PyType_Spec repeat_spec;
