# Run with -P. Writes OUTPUT, a C file in which NAME is the bytes of INPUT, and NAME_size their count.
file(READ ${INPUT} hex HEX)
string(REGEX REPLACE "(..)" "0x\\1," bytes ${hex})
file(WRITE ${OUTPUT} "#include <stddef.h>\nconst unsigned char ${NAME}[] = { ${bytes} };\n"
  "const size_t ${NAME}_size = sizeof(${NAME});\n")
