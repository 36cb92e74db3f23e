/* libpq, which is loaded only when a store needs it. */
#pragma once

#include <libpq-fe.h>

#include "base/error.h"

// clang-format off
#define LIBPQ_FUNCTIONS(X)                                                                      \
    X(PQclear) X(PQcmdTuples) X(PQconnectdbParams) X(PQconninfoFree) X(PQconninfoParse)         \
    X(PQconsumeInput) X(PQerrorMessage) X(PQfinish) X(PQflush) X(PQgetResult) X(PQgetisnull)    \
    X(PQgetvalue) X(PQisBusy) X(PQresultErrorField) X(PQresultStatus)              \
    X(PQsendPrepare) X(PQsendQuery) X(PQsendQueryParams) X(PQsendQueryPrepared)                 \
    X(PQsetNoticeProcessor) X(PQsetnonblocking) X(PQsocket) X(PQstatus) X(PQtransactionStatus)
// clang-format on

struct libpq {
// NOLINTNEXTLINE(bugprone-macro-parentheses): it is a member's name
#define LIBPQ_MEMBER(name) __typeof__(name) *name;
    LIBPQ_FUNCTIONS(LIBPQ_MEMBER)
};

/* It stays loaded for good. */
MUST_CHECK int libpq_load(struct libpq *out, struct cloche_error *err);
