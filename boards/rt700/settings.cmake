# What `west build` would pass, from the harness's settings, so that plain CMake needs no more.
foreach(setting MCUX_SDK_DIR ARMGCC_DIR NEUTRON_LIB_DIR)
  if(NOT DEFINED ${setting})
    set(${setting} "$ENV{${setting}}" CACHE PATH "")
  endif()
endforeach()
set(ENV{ARMGCC_DIR} "${ARMGCC_DIR}")
# The SDK runs `ninja` by name, and a virtual environment need not be active.
if(IS_ABSOLUTE "${CMAKE_MAKE_PROGRAM}")
  cmake_path(GET CMAKE_MAKE_PROGRAM PARENT_PATH ninja_folder)
  set(ENV{PATH} "${ninja_folder}:$ENV{PATH}")
endif()

if(NOT SdkRootDirPath)
  set(SdkRootDirPath "${MCUX_SDK_DIR}")
endif()
foreach(part MCUX_VERSION devices/RT/RT700 examples/_boards/mimxrt700evk components
             arch/arm/CMSIS/Core)
  if(NOT EXISTS "${SdkRootDirPath}/${part}")
    message(FATAL_ERROR "The MCUXpresso SDK in '${SdkRootDirPath}' lacks ${part}. Set MCUX_SDK_DIR "
                        "to the mcuxsdk folder of release 24.12 or later, with the MIMXRT700-EVK.")
  endif()
endforeach()

set(board mimxrt700evk CACHE STRING "")
set(core_id cm33_core0 CACHE STRING "")
set(CONFIG_TOOLCHAIN armgcc CACHE STRING "")
if(NOT CMAKE_BUILD_TYPE MATCHES "^flash_(debug|release)$")
  if(CMAKE_BUILD_TYPE MATCHES "^(debug|release)$")
    message(FATAL_ERROR "The runner's code stays in flash: choose flash_${CMAKE_BUILD_TYPE}.")
  endif()
  set(CMAKE_BUILD_TYPE flash_release CACHE STRING "" FORCE)
endif()

file(STRINGS "${SdkRootDirPath}/MCUX_VERSION" mcux_sdk_version
     REGEX "^(CURRENT_YEAR|VERSION_MAJOR|VERSION_MINOR)")
list(TRANSFORM mcux_sdk_version REPLACE "[^0-9]" "")
list(JOIN mcux_sdk_version "." mcux_sdk_version)
