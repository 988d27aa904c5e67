cmake_minimum_required(VERSION 3.20.6...3.28.0 FATAL_ERROR)

project(ArthroQuant)

set(EXTENSION_HOMEPAGE "https://github.com/OWNER/SlicerArthroQuant")
set(EXTENSION_CONTRIBUTORS "The ArthroQuant developers")
set(EXTENSION_DESCRIPTION "Measures wrist bone marrow edema and knee osteoarthritis on MRI. For research only.")
set(EXTENSION_ICONURL "https://raw.githubusercontent.com/OWNER/SlicerArthroQuant/main/Resources/ArthroQuant.png")
set(EXTENSION_SCREENSHOTURLS "https://raw.githubusercontent.com/OWNER/SlicerArthroQuant/main/docs/pictures/wrist-slices.png")
set(EXTENSION_DEPENDS "NA")

find_package(Slicer REQUIRED)
include(${Slicer_USE_FILE})

# Builds the files under the given folders of the current directory, so that no list needs upkeep.
# Resources/package_extension.py takes the same files.
function(arthroquant_build name)
  cmake_parse_arguments(ARG "" "" "FOLDERS" ${ARGN})
  list(TRANSFORM ARG_FOLDERS APPEND "/*")
  file(GLOB_RECURSE files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} ${ARG_FOLDERS})
  list(FILTER files EXCLUDE REGEX "(^|/)(\\.|__pycache__/|CMakeLists\\.txt$)")
  set(scripts ${files})
  list(FILTER scripts INCLUDE REGEX "\\.py$")
  list(FILTER files EXCLUDE REGEX "\\.py$")
  slicerMacroBuildScriptedModule(NAME ${name} ${ARG_UNPARSED_ARGUMENTS} SCRIPTS ${scripts} RESOURCES ${files})
endfunction()

# The package is installed beside the modules. It is built from here because the macro drops paths with "../".
arthroquant_build(ArthroQuantPackage FOLDERS ${CMAKE_CURRENT_SOURCE_DIR}/arthroquant)
add_subdirectory(KneeOAModule)
add_subdirectory(WristBMEModule)

include(${Slicer_EXTENSION_GENERATE_CONFIG})
include(${Slicer_EXTENSION_CPACK})
