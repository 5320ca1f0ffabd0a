# ExecuTorch's Neutron backend, and NXP's driver from NEUTRON_LIB_DIR.
set(neutron_facts "")
if(HIL_PREFIX)
  set(backend "${HIL_PREFIX}/lib/libexecutorch_delegate_neutron.a")
  if(NOT EXISTS "${backend}")
    message(FATAL_ERROR "NEUTRON_LIB_DIR is set, but ${backend} does not exist. Use an ExecuTorch "
                        "install that has the Neutron backend, or leave NEUTRON_LIB_DIR unset.")
  endif()
  # The backend registers itself, so nothing refers to it.
  list(PREPEND HIL_LIBRARIES -Wl,--whole-archive "${backend}" -Wl,--no-whole-archive)
  # Only a backend built with EXTERNAL_MEM calls this, to fetch weights from the flash.
  file(STRINGS "${backend}" fetches_weights REGEX "^neutronSetConfig$" LIMIT_COUNT 1)
  if(fetches_weights)
    string(APPEND neutron_facts "npu_weights=flash\\n")
  endif()
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${backend}")
endif()

foreach(library Driver Firmware)
  if(NOT EXISTS "${NEUTRON_LIB_DIR}/libNeutron${library}.a")
    message(FATAL_ERROR "'${NEUTRON_LIB_DIR}' lacks libNeutron${library}.a. Set NEUTRON_LIB_DIR to "
                        "target/imxrt700/rt700/cm33 inside the eiq_neutron_sdk Python package.")
  endif()
endforeach()
list(APPEND HIL_LIBRARIES -Wl,--start-group "${NEUTRON_LIB_DIR}/libNeutronDriver.a"
     "${NEUTRON_LIB_DIR}/libNeutronFirmware.a" -Wl,--end-group)

include(${CMAKE_CURRENT_LIST_DIR}/driver_version.cmake)
neutron_driver_fact("${NEUTRON_LIB_DIR}" fact)
target_compile_definitions(${runner} PRIVATE "HIL_NEUTRON_DRIVER=\"${neutron_facts}${fact}\"")
