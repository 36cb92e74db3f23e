/* cloche-image's side of the OCI distribution protocol. No registry is trusted. */
#pragma once

#include <curl/curl.h>

#include "model/address.h"
#include "oci/oci.h"

/* http.c */

struct http {
    CURL *curl;       /* a forked child must make its own */
    const char *host; /* the registry's, with its port */
    bool local;       /* it is on loopback, so plain HTTP may go there */
    struct buffer authorities;
};

struct exchange {
    const char *url;
    const char *authorization; /* goes to url's own origin only */
    const char *accept;
    const char *form;   /* makes it a POST */
    const char *method; /* if it is neither that nor a GET */
    struct {
        const char *type;
        const struct buffer *text; /* or NULL, for the start of fd */
        int fd;
        int64_t size;
    } upload;
    int64_t offset; /* asks for a range */
    bool quick;     /* gives up soon */
    /* Takes a successful answer's body, which is otherwise kept in body. Sets failure to stop. */
    void (*sink)(struct exchange *exchange, const void *data, size_t size);
    int failure;

    long status;
    bool redirected; /* to another origin */
    bool transient;  /* a failure that may pass */
    bool unreached;  /* no connection was made */
    int64_t received;
    int64_t retry_after_ms;
    char challenge[2048];
    char location[4096];
    struct digest digest; /* as the registry states it */
    struct buffer body;
};

MUST_CHECK int http_open(struct http *http, const char *host, struct cloche_error *err);
/* Follows redirects. Any status is a success here. */
MUST_CHECK int http_exchange(struct http *http, struct exchange *exchange,
                             struct cloche_error *err);

/* credentials.c */

struct credentials {
    char *user; /* NULL if there are none */
    char *secret;
    bool refresh_token; /* secret is one */
    bool access_token;
    struct cloche_error helper_failure;
};

/* Copies them, unless there is no secret. */
void credentials_take(struct credentials *out, const char *user, const char *secret);
/* From Docker's config.json, and the helpers that it names. */
MUST_CHECK int credentials_find(const char *registry, struct credentials *out,
                                struct cloche_error *err);

/* challenge.c: copies one parameter of a WWW-Authenticate header. Returns whether it is there. */
bool challenge_parameter(const char *challenge, const char *name, char *out, size_t size);

/* client.c */

struct registry {
    struct reference reference;
    struct http http;
    char base[600];      /* the repository's URL */
    const char *actions; /* that a token is asked for; NULL is pull */
    struct credentials credentials;
    bool asked_for_credentials;
    bool reached;
    struct buffer authorization;
};

MUST_CHECK int registry_open(struct registry *registry, const char *name, struct cloche_error *err);
/* Signs in and tries again as need be. Only the registry's own host is sent the credentials. */
MUST_CHECK int registry_request(struct registry *registry, const char *url,
                                struct exchange *exchange, struct cloche_error *err);
/* The same for KIND/WHAT of the repository. */
MUST_CHECK int registry_get(struct registry *registry, const char *kind, const char *what,
                            struct exchange *exchange, struct cloche_error *err);

/* download.c: makes sure that the checked blob is in HOME_DOWNLOADS. *done counts its bytes. */
MUST_CHECK int download_blob(struct registry *registry, int downloads_fd, const struct blob *blob,
                             _Atomic int64_t *done, struct cloche_error *err);

JOB(job_pull);
JOB(job_push);
JOB(job_delete);
