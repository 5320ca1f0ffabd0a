# A freestanding MCUXpresso SDK application. Its README.md has the commands that build it.
cmake_minimum_required(VERSION 3.30)

include(${CMAKE_CURRENT_LIST_DIR}/settings.cmake)
include(${SdkRootDirPath}/cmake/extension/mcux.cmake)

project(runner LANGUAGES C CXX ASM)

include(${SdkRootDirPath}/CMakeLists.txt)
include(${CMAKE_CURRENT_LIST_DIR}/hil.cmake)
set(runner ${MCUX_SDK_PROJECT_NAME})

mcux_add_source(SOURCES chip.cpp chip.h counter.cpp counter.h hardware_init.c hardware_init.h port.cpp)
# As in NXP's applications. The C library's makes unaligned accesses, which fault in device memory.
mcux_add_source(BASE_PATH ${SdkRootDirPath} SOURCES components/misc_utilities/fsl_memcpy.S)
if(EXISTS "${SdkRootDirPath}/components/misc_utilities/fsl_memset.S")
  mcux_add_source(BASE_PATH ${SdkRootDirPath} SOURCES components/misc_utilities/fsl_memset.S)
endif()
# The start-up code then clears the section NonCacheable.
mcux_add_macro(AS "-D__STARTUP_INITIALIZE_NONCACHEDATA" CC "-D__STARTUP_INITIALIZE_NONCACHEDATA")
target_sources(${runner} PRIVATE ${HIL_SOURCES})
set_property(SOURCE chip.cpp counter.cpp port.cpp ${HIL_SOURCES}
             PROPERTY COMPILE_OPTIONS ${HIL_COMPILE_OPTIONS})
set_property(SOURCE hardware_init.c PROPERTY COMPILE_OPTIONS -Wextra -Werror)
target_compile_definitions(${runner} PRIVATE ${HIL_DEFINITIONS}
                           HIL_MCUX_SDK_VERSION="${mcux_sdk_version}")
target_include_directories(${runner} PRIVATE ${HIL_INCLUDES})
target_include_directories(${runner} SYSTEM PRIVATE ${HIL_SYSTEM_INCLUDES})
if(NEUTRON_LIB_DIR AND HIL_DELEGATES)
  include(${CMAKE_CURRENT_LIST_DIR}/neutron.cmake)
endif()
target_link_libraries(${runner} PRIVATE ${HIL_LIBRARIES})

mcux_remove_armgcc_linker_script(
  TARGETS flash_debug flash_release
  BASE_PATH ${SdkRootDirPath}
  LINKER devices/RT/RT700/MIMXRT798S/gcc/${CONFIG_MCUX_TOOLCHAIN_LINKER_DEVICE_PREFIX}_flash.ld)
mcux_add_armgcc_linker_script(
  TARGETS flash_debug flash_release
  BASE_PATH ${CMAKE_CURRENT_LIST_DIR}
  LINKER rt700.ld)
set_property(TARGET ${runner} APPEND PROPERTY LINK_DEPENDS "${CMAKE_CURRENT_LIST_DIR}/rt700.ld")

# The small C library copies a byte at a time, and cannot print the sizes in ExecuTorch's messages.
mcux_remove_armgcc_configuration(LD "--specs=nano.specs")
# Line numbers, to say where a fault happened.
mcux_add_armgcc_configuration(CC "-g" CX "-g")

mcux_convert_binary(BINARY ${APPLICATION_BINARY_DIR}/${runner}.bin)
