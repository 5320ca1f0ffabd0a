# NXP's Neutron driver, from NEUTRON_LIB_DIR.
foreach(library Driver Firmware)
  if(NOT EXISTS "${NEUTRON_LIB_DIR}/libNeutron${library}.a")
    message(FATAL_ERROR "'${NEUTRON_LIB_DIR}' lacks libNeutron${library}.a. Set NEUTRON_LIB_DIR to "
                        "target/imxrt700/rt700/cm33 inside the eiq_neutron_sdk Python package.")
  endif()
endforeach()
target_link_libraries(${runner} PRIVATE -Wl,--start-group "${NEUTRON_LIB_DIR}/libNeutronDriver.a"
                      "${NEUTRON_LIB_DIR}/libNeutronFirmware.a" -Wl,--end-group)

# Drivers before 3.2.1 cannot be asked for their version. The package they came in has it.
set(neutron_fact "")
if(NEUTRON_LIB_DIR MATCHES "^(.*)/eiq_neutron_sdk/")
  file(GLOB package "${CMAKE_MATCH_1}/eiq_neutron_sdk-*.dist-info")
  if(package MATCHES "^[^;]*-([0-9][^-/;]*)\\.dist-info$")
    set(neutron_fact "neutron_driver=${CMAKE_MATCH_1}\\n")
  endif()
endif()
target_compile_definitions(${runner} PRIVATE "HIL_NEUTRON_DRIVER=\"${neutron_fact}\"")
