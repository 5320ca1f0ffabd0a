# The native runner, with ExecuTorch's Neutron backend and the driver of NXP's simulator.
cmake_minimum_required(VERSION 3.20)
project(runner CXX)
include(runner.cmake)

foreach(setting NEUTRON_CMODEL_DIR NSYS_PATH NSYS_CONFIG_PATH)
  if(NOT DEFINED ${setting})
    set(${setting} "$ENV{${setting}}")
  endif()
  set(${setting}_TEXT "R\"hil(${${setting}})hil\"")
endforeach()
file(CONFIGURE OUTPUT simulator_paths.h CONTENT [[
#define HIL_NSYS @NSYS_PATH_TEXT@
#define HIL_NSYS_CONFIG @NSYS_CONFIG_PATH_TEXT@
#define HIL_NSYS_FIRMWARE @NEUTRON_CMODEL_DIR_TEXT@ "/NeutronFirmware.elf"
]] @ONLY)
target_include_directories(runner PRIVATE "${CMAKE_CURRENT_BINARY_DIR}")
target_include_directories(runner SYSTEM PRIVATE "${NEUTRON_CMODEL_DIR}/../common/include"
                           "${NEUTRON_CMODEL_DIR}/../driver/include")

if(HIL_PREFIX)
  set(backend "${HIL_PREFIX}/lib/libexecutorch_delegate_neutron.a")
  if(NOT EXISTS "${backend}")
    message(FATAL_ERROR "${backend} does not exist. Set EXECUTORCH_HOST_PREFIX to an ExecuTorch "
                        "install for this computer that has the Neutron backend. The wheel has none.")
  endif()
  # The backend registers itself, so nothing refers to it. It comes before the runtime that it calls.
  get_target_property(libraries runner LINK_LIBRARIES)
  set_property(TARGET runner PROPERTY LINK_LIBRARIES
               -Wl,--whole-archive "${backend}" -Wl,--no-whole-archive ${libraries})
endif()
find_package(Threads REQUIRED)
target_link_libraries(runner PRIVATE "${NEUTRON_CMODEL_DIR}/libNeutronDriver.a" Threads::Threads)

include(driver_version.cmake)
neutron_driver_fact("${NEUTRON_CMODEL_DIR}" fact)
target_compile_definitions(runner PRIVATE "HIL_NEUTRON_DRIVER=\"${fact}\"")
