/* The call cache's hot path. primlet/primitives/call_cache.py fills the cache, and takes whatever this declines. */
#pragma once

#include <Python.h>

extern PyMethodDef call_cache_functions[];
