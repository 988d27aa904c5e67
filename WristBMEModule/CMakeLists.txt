set(MODULE_NAME WristBMEModule)

arthroquant_build(${MODULE_NAME} WITH_GENERIC_TESTS FOLDERS ${CMAKE_CURRENT_SOURCE_DIR})

if(BUILD_TESTING)
  slicer_add_python_unittest(SCRIPT ${MODULE_NAME}.py)
endif()
