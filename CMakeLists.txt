cmake_minimum_required(VERSION 3.18...3.30)
project(primlet LANGUAGES C)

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
