/* Images in the OCI's formats and Docker's, and how they become stacks. Every byte is hostile. */
#pragma once

#include "job/job.h"

#define MAX_DOCUMENT_BYTES (8 * MIB)
#define OCI_INDEX "application/vnd.oci.image.index.v1+json"
#define OCI_MANIFEST "application/vnd.oci.image.manifest.v1+json"
#define OCI_CONFIG "application/vnd.oci.image.config.v1+json"
#define OCI_LAYER "application/vnd.oci.image.layer.v1.tar"
#define TAG_ANNOTATION "org.opencontainers.image.ref.name"
#define NAME_ANNOTATION "io.containerd.image.name"
/* Marks an exported snapshot whose layers lie over `host`. */
#define HOST_BASE_LABEL "dev.cloche.base"
#define LAYER_DRAFT "layer"

/* digest.c */

struct digest {
    char text[DIGEST_SIZE];
};

struct hasher;
struct hasher *hasher_new(void);
void hasher_add(struct hasher *hasher, const void *data, size_t size);
/* Also starts it afresh. If hashing has failed, the result is "", which matches nothing. */
struct digest hasher_end(struct hasher *hasher);
void hasher_free(struct hasher *hasher);
DEFINE_AUTO(struct hasher, hasher_free)
#define auto_hasher AUTO(hasher_free_at)
struct digest digest_of(const void *data, size_t size);
/* Hashes the rest of from_fd, copying it to to_fd unless that is -1, and returns its size. */
MUST_CHECK int64_t hasher_pour(struct hasher *hasher, int from_fd, int to_fd);
MUST_CHECK int digest_check(const char *expected, struct digest actual, struct cloche_error *err);

/* manifest.c */

enum blob_state {
    BLOB_WAITING,
    BLOB_DOWNLOADING,
    BLOB_DOWNLOADED,
    BLOB_UNPACKING,
    BLOB_DONE,
    BLOB_FAILED
};

struct blob {
    struct digest digest; /* "" if only its diff_id is known */
    int64_t size;         /* -1 if unknown */
    const char *path;     /* in an archive of Docker's */
    struct digest diff_id;
    char key[KEY_SIZE]; /* of its layer */
    bool present;       /* that layer is */
};

/* One image, for this machine. */
struct recipe {
    struct digest digest; /* of the manifest or index that was asked for */
    struct buffer config;
    struct blob blobs[MAX_IMAGE_LAYERS]; /* lowest first */
    size_t count;
};

/* Where an image comes from. */
struct origin {
    /* Reads a manifest or a config, which the caller checks. */
    int (*read)(struct origin *origin, const char *digest, bool manifest, struct buffer *out,
                struct cloche_error *err);
    /* Starts to get the blobs whose layers are not present. May be NULL. */
    int (*prepare)(struct origin *origin, const struct recipe *recipe, struct cloche_error *err);
    /* Puts a blob, checked against its digest, at path in the lease. */
    int (*deliver)(struct origin *origin, const struct recipe *recipe, size_t index,
                   const char *path, struct cloche_error *err);
    /* Is called now and then while blob index is unpacked, and with done after. May be NULL. */
    void (*tick)(struct origin *origin, size_t index, bool done);
};

const char *native_architecture(void);
MUST_CHECK int document_parse(const struct buffer *text, const char *what, json_t **out,
                              struct cloche_error *err);
/* Follows an index or a manifest down to the image. */
MUST_CHECK int recipe_read(struct origin *origin, json_t *document, struct recipe *out,
                           struct cloche_error *err);

/* config.c */

/* Checks the recipe's config, sets its diff_ids, and gives a stack without layers. */
MUST_CHECK int config_to_stack(struct recipe *recipe, json_t **out, struct cloche_error *err);
/* Writes a stack's defaults into config, an object. */
MUST_CHECK int config_from_stack(const json_t *stack, json_t *config);

/* assemble.c: unpacks what is missing, and stores the stack. */
MUST_CHECK int recipe_assemble(struct job *job, struct origin *origin, struct recipe *recipe,
                               json_t **out, struct cloche_error *err);

/* cell.c: unpacking, in a child that has nothing but the folder that it fills. */

struct unpacking {
    int tar_fd;         /* may be compressed */
    const char *folder; /* in the lease */
    bool is_layer;      /* else an archive of blobs, whose owners and modes do not matter */
    bool single_id;
    bool over_host;
    size_t below; /* the layers under it are the lease's links 0, 1 and so on, lowest first */
    struct origin *origin;
    struct quota quota;    /* is charged */
    struct digest diff_id; /* is set */
};

MUST_CHECK int cell_unpack(struct job *job, struct unpacking *unpacking, struct cloche_error *err);

/* tar_reader.c */

struct archive;
struct tar_reader {
    struct archive *plain; /* the bytes, once decompressed */
    struct archive *tar;
    struct hasher *hasher;
    uint64_t room;
};

/* Gives the decompressed bytes of fd, by archive_read_data_block(). Returns 0 if there are none,
 * else 1. */
MUST_CHECK int decompressor_open(int fd, struct archive **out, struct cloche_error *err);
MUST_CHECK int tar_reader_open(struct tar_reader *reader, int fd, struct cloche_error *err);
/* Reads to the end. */
MUST_CHECK int tar_reader_finish(struct tar_reader *reader, struct digest *diff_id,
                                 struct cloche_error *err);
MUST_CHECK int archive_failure(struct archive *archive, struct cloche_error *err);

/* extract.c: applies the tar to the root of this process. */
MUST_CHECK int extract_all(struct archive *tar, struct unpacking *unpacking,
                           struct cloche_error *err);

/* pack.c: blobs for an export, as gzip, in the lease. Each sets out's digest, size and diff_id. */
MUST_CHECK int pack_changes(struct job *job, const json_t *stack, size_t first_below, int to_fd,
                            struct blob *out, struct cloche_error *err);
MUST_CHECK int pack_again(int from_fd, int to_fd, struct blob *out, struct cloche_error *err);

/* export.c: what takes an image's blobs, in place of an archive. */
struct depot {
    /* text is NULL for one that is in fd. */
    int (*put)(struct depot *depot, int fd, const struct buffer *text, const struct blob *blob,
               struct cloche_error *err);
};

/* Gives the manifest. */
MUST_CHECK int export_to_depot(struct job *job, const json_t *stack, struct depot *depot,
                               json_t **out, struct cloche_error *err);

JOB(job_import);
JOB(job_export);
