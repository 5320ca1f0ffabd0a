# Sets `result` to the line in which the runner reports the release of the Neutron driver in `folder`.
# Drivers before 3.2.1 cannot be asked for it, so it is that of the package that they came in.
function(neutron_driver_fact folder result)
  set(${result} "" PARENT_SCOPE)
  if(folder MATCHES "^(.*)/eiq_neutron_sdk/")
    file(GLOB package "${CMAKE_MATCH_1}/eiq_neutron_sdk-*.dist-info")
    # An upgrade in place removes this file, and the release is then read again.
    file(GLOB metadata "${CMAKE_MATCH_1}/eiq_neutron_sdk-*.dist-info/METADATA")
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${metadata})
    if(package MATCHES "^[^;]*-([0-9][^-/;]*)\\.dist-info$")
      set(${result} "neutron_driver=${CMAKE_MATCH_1}\\n" PARENT_SCOPE)
    endif()
  endif()
endfunction()
