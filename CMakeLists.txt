cmake_minimum_required(VERSION 3.18...3.30)

# This comes before the search for a C compiler, whose absence would hide the cause.
if(WIN32 OR CMAKE_SYSTEM_NAME STREQUAL "Windows")
  message(FATAL_ERROR "primlet does not run on Windows, so install it under WSL.")
endif()
project(primlet LANGUAGES C)

# The launcher uses the stable ABI, which free-threaded Python lacks.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter)
execute_process(
  COMMAND ${Python_EXECUTABLE} -c "import sysconfig; print(sysconfig.get_config_var('Py_GIL_DISABLED'), end='')"
  OUTPUT_VARIABLE is_free_threaded)
if(is_free_threaded STREQUAL "1")
  message(FATAL_ERROR "primlet does not run on free-threaded Python, so use a build with the GIL.")
endif()

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
add_subdirectory(native)

# `cmake -B build && ctest --test-dir build` tests the primlet that is installed for that Python.
if(NOT SKBUILD)
  enable_testing()
  set(PRIMLET_PYTEST_OPTIONS "" CACHE STRING "More options for pytest, such as --engine;sycl:gpu")
  file(GLOB_RECURSE test_files RELATIVE ${PROJECT_SOURCE_DIR}/tests CONFIGURE_DEPENDS tests/test_*.py)
  foreach(test_file IN LISTS test_files)
    add_test(
      NAME ${test_file}
      COMMAND Python::Interpreter -m pytest tests/${test_file} ${PRIMLET_PYTEST_OPTIONS}
      WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
    # pytest's status for a file whose tests all wait for --full.
    set_tests_properties(${test_file} PROPERTIES SKIP_RETURN_CODE 5)
  endforeach()
endif()
