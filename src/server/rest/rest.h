/* The REST door: each route is a row of the table of operations. */
#pragma once

#include "rpc/remote.h"
#include "server/door/door.h"

#define EVENTS_TYPE "text/event-stream"
#define BYTES_TYPE "application/octet-stream"
#define ARCHIVE_TYPE "application/x-tar"
/* For clients that cannot set a header. It takes a token, and no key. */
#define TOKEN_PARAMETER "access_token"

/* rest.c: path is what follows API_PREFIX. The visit is authenticated. */
MUST_CHECK int rest_handle(struct visit *visit, const char *path, struct cloche_error *err);

/* openapi.c */
json_t *openapi_build(void);

/* arguments.c */
/* Adds the query's parameters to args, each read as its field's type. */
MUST_CHECK int arguments_from_query(const struct field *fields, const char *query, json_t *args,
                                    struct cloche_error *err);

/* parking.c */
struct parking *parking_new(void);
/* Closes the streams that nobody has come back for. */
void parking_tend(struct parking *parking);
