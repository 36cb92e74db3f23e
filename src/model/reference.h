/* The names of images, by Docker's rules. */
#pragma once

#include "base/error.h"

#define DOCKER_HUB "docker.io"
#define SHA256_PREFIX "sha256:"
enum { DIGEST_HEX_LENGTH = 64, MAX_REPOSITORY_BYTES = 255, MAX_TAG_BYTES = 128 };
enum { DIGEST_SIZE = sizeof(SHA256_PREFIX) + DIGEST_HEX_LENGTH, REFERENCE_SIZE = 400 };

struct reference {
    char registry[MAX_REPOSITORY_BYTES + 1];   /* with its port, if it has one */
    char repository[MAX_REPOSITORY_BYTES + 9]; /* library/python */
    char tag[MAX_TAG_BYTES + 1];               /* "" if there is a digest */
    char digest[DIGEST_SIZE];                  /* or "" */
    char name[REFERENCE_SIZE];                 /* the shortest spelling that has a tag or digest */
};

MUST_CHECK int reference_parse(const char *text, struct reference *out, struct cloche_error *err);

/* The hex digits of a well-formed SHA-256 digest, or NULL. Accepts NULL. */
const char *digest_hex(const char *digest);

enum image_kind {
    IMAGE_HOST,
    IMAGE_TEMPLATE,
    IMAGE_SNAPSHOT,
    IMAGE_ROOTFS,
    IMAGE_OCI,
    IMAGE_OCI_ARCHIVE,
    IMAGE_DOCKER_ARCHIVE,
    IMAGE_NAMED,
};

/* Sets *rest, unless that is NULL, to what follows the prefix that says which kind text is. */
enum image_kind image_kind_of(const char *text, const char **rest);
