# embsim_library(NAME SOURCES...): the installed static library embsim_NAME.
function(embsim_library name)
  add_library(embsim_${name} STATIC ${ARGN})
  target_compile_features(embsim_${name} PUBLIC cxx_std_20)
  set_target_properties(embsim_${name} PROPERTIES EXPORT_NAME ${name})
  install(TARGETS embsim_${name} EXPORT embsim-targets)
endfunction()

# embsim_include_as(TARGET SCOPE NAME): the current folder's headers are included as "NAME/file.h".
# They are found through a folder that holds only a link to this one, so a target can include a
# layer's headers only if it links that layer.
function(embsim_include_as target scope name)
  set(root ${PROJECT_BINARY_DIR}/layers/${name})
  file(MAKE_DIRECTORY ${root})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${root}/${name} SYMBOLIC)
  target_include_directories(${target} ${scope} $<BUILD_INTERFACE:${root}>)
endfunction()

# embsim_layer(NAME SOURCES...): the library that stands for the current folder. Its public headers,
# under include/embsim/, are included as "embsim/file.h" and are installed.
function(embsim_layer name)
  embsim_library(${name} ${ARGN})
  embsim_include_as(embsim_${name} PUBLIC ${name})
  if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/include)
    target_include_directories(embsim_${name} PUBLIC
      $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>
      $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
    install(DIRECTORY include/ TYPE INCLUDE)
  endif()
endfunction()

# embsim_embed(TARGET NAME FILES...): makes "NAME.inc", with a {name, text} for each file.
function(embsim_embed target name)
  set(entries "")
  foreach(path ${ARGN})
    cmake_path(GET path STEM stem)
    file(READ ${path} text)
    string(APPEND entries "{\"${stem}\", R\"file(${text})file\"},\n")
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
  endforeach()
  file(CONFIGURE OUTPUT embedded/${name}.inc CONTENT "@entries@" @ONLY)
  target_include_directories(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/embedded)
endfunction()
