# The C launcher. -DCMAKE_DISABLE_FIND_PACKAGE_OpenMP=ON builds it for one thread.
find_package(Threads REQUIRED)
find_package(OpenMP COMPONENTS C)

python_add_library(_launcher MODULE module.c call_cache.c key.c view.c launch.c job.c cuda_job.c team.c scratch.c
                   cpu_features.c)
set_target_properties(_launcher PROPERTIES C_STANDARD 11 C_VISIBILITY_PRESET hidden SUFFIX .abi3.so)
target_compile_definitions(_launcher PRIVATE Py_LIMITED_API=0x030B0000)
target_compile_options(_launcher PRIVATE -Wall -Wextra -fno-plt)
target_link_libraries(_launcher PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
if(OpenMP_C_FOUND)
  target_link_libraries(_launcher PRIVATE OpenMP::OpenMP_C)
else()
  message(WARNING "The C compiler has no OpenMP, so the cpu engine will use one thread.")
endif()

install(TARGETS _launcher DESTINATION primlet/engines)
