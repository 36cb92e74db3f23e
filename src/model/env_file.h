/* Files of NAME=VALUE lines, as shells, Docker and the dotenv libraries have taught people. */
#pragma once

#include "base/error.h"
#include "model/json.h"

/* Adds the variables in text, which encoding_normalize() has been over, to env. A name alone on
 * its line takes its value from lookup, and is skipped if that gives NULL. Nothing is expanded. */
MUST_CHECK int env_file_parse(const char *text, char *(*lookup)(const char *name), json_t *env,
                              struct cloche_error *err);
