# Run with -P. Writes OUTPUT, a C file in which NAME is the script INPUT without its comments.
file(READ ${INPUT} text)
string(REGEX REPLACE "(^|\n) *#[^\n]*" "" text "${text}")
string(HEX "${text}" hex)
string(REGEX REPLACE "(..)" "0x\\1," bytes ${hex})
file(WRITE ${OUTPUT} "const char ${NAME}[] = { ${bytes} 0 };\n")
