/* The arguments of the operations on images, volumes, snapshots and workspaces. */
#include <string.h>

#include "model/reference.h"
#include "ops/handlers.h"

enum { MAX_FORKS = 1000, MAX_CHOSEN_PATHS = 10000 };

const struct field realm_fields[] = {
    { "owner", "Whose, of those who have keys. Default: the caller's.", FIELD_TEXT, .min = 1,
      .max = MAX_OWNER_BYTES, .check = check_owner },
    { 0 },
};

const struct field image_fields[] = {
    { .fields = realm_fields },
    { "image", "Its name, or the start of its id.", FIELD_TEXT, .required = true, .min = 1,
      .max = 2 * MAX_PATH_BYTES },
    { 0 },
};

static const struct field keep_fields[] = {
    { "keep", "Never evict or prune it.", .type = FIELD_FLAG },
    { 0 },
};

static const struct field source_fields[] = {
    { .fields = realm_fields },
    { "source", "oci:DIR[:TAG], oci-archive:FILE, docker-archive:FILE or rootfs:DIR.", FIELD_NAME,
      .required = true, .min = 1, .max = MAX_PATH_BYTES },
    { 0 },
};

static const struct field archive_fields[] = {
    { "path", "The file to write.", FIELD_NAME, .required = true, .min = 1, .max = MAX_PATH_BYTES },
    { 0 },
};

const struct field pull_fields[] = { { .fields = image_fields }, { .fields = keep_fields }, { 0 } };
const struct field image_export_fields[] = { { .fields = image_fields },
                                             { .fields = archive_fields },
                                             { 0 } };

const struct field image_import_fields[] = {
    { .fields = source_fields },
    { "name", "Default: the one that the source gives it.", FIELD_TEXT, .min = 1,
      .max = REFERENCE_SIZE },
    { .fields = keep_fields },
    { 0 },
};

const struct field image_remove_fields[] = {
    { .fields = image_fields },
    { "force", "Drop the name even if sandboxes use it. They keep their layers.",
      .type = FIELD_FLAG },
    { 0 },
};

static const struct field name_fields[] = {
    { "name", "Its name.", FIELD_TEXT, .required = true, .min = 1, .max = MAX_NAME_BYTES,
      .check = check_name },
    { 0 },
};

static const struct field label_fields[] = {
    { "labels", "Strings to keep with it.", FIELD_TEXT, SHAPE_MAP, .max = MAX_LABEL_BYTES,
      .max_items = MAX_LABELS, .check = check_label },
    { 0 },
};

const struct field volume_fields[] = { { .fields = name_fields },
                                       { .fields = realm_fields },
                                       { 0 } };

const struct field volume_create_fields[] = {
    { .fields = volume_fields },
    { .fields = label_fields },
    { "exclusive", "Fail if it exists.", .type = FIELD_FLAG },
    { 0 },
};

static const struct field snapshot_name_fields[] = {
    { "snapshot", "The snapshot's name.", FIELD_TEXT, .required = true, .min = 1,
      .max = MAX_NAME_BYTES, .check = check_name },
    { 0 },
};

const struct field snapshot_fields[] = { { .fields = snapshot_name_fields },
                                         { .fields = realm_fields },
                                         { 0 } };

static const struct field naming_fields[] = {
    { .fields = name_fields },
    { "replace", "Take the name from the snapshot that has it.", .type = FIELD_FLAG },
    { 0 },
};

static const struct field disk_only_fields[] = {
    { "disk_only", "Leave out a virtual machine's memory, and so its processes.",
      .type = FIELD_FLAG },
    { 0 },
};

static const struct field memory_fields[] = {
    { "memory", "Fail unless running processes are kept too.", .type = FIELD_FLAG },
    { .fields = disk_only_fields },
    { 0 },
};

const struct field snapshot_create_fields[] = { { .fields = sandbox_fields },
                                                { .fields = naming_fields },
                                                { .fields = memory_fields },
                                                { .fields = label_fields },
                                                { 0 } };
const struct field snapshot_import_fields[] = { { .fields = source_fields },
                                                { .fields = naming_fields },
                                                { 0 } };
const struct field snapshot_export_fields[] = { { .fields = snapshot_fields },
                                                { .fields = archive_fields },
                                                { 0 } };
const struct field rollback_fields[] = { { .fields = sandbox_fields },
                                         { .fields = disk_only_fields },
                                         { .fields = snapshot_name_fields },
                                         { .fields = detached_fields },
                                         { 0 } };

const struct field fork_fields[] = {
    { .fields = sandbox_fields },
    { "count", "How many children. Default: 1.", FIELD_INTEGER, .min = 1, .max = MAX_FORKS },
    { "name", "The child's name. Several are called NAME-1, NAME-2 and so on.", FIELD_TEXT,
      .min = 1, .max = MAX_NAME_BYTES - 5, .check = check_name },
    { .fields = label_fields },
    { .fields = memory_fields },
    { .fields = detached_fields },
    { 0 },
};

static const struct field review_fields[] = {
    { .fields = sandbox_fields },
    { "paths", "Only these, and what is below them.", FIELD_NAME, SHAPE_LIST, .min = 1,
      .max = MAX_PATH_BYTES - 1, .max_items = MAX_CHOSEN_PATHS },
    { "ignored", "Also what git ignores.", .type = FIELD_FLAG },
    { 0 },
};

const struct field diff_fields[] = {
    { .fields = review_fields },
    { "patch", "Also give a patch that git apply takes.", .type = FIELD_FLAG },
    { "whole_root", "The root's changes, even if there is a workspace.", .type = FIELD_FLAG },
    { 0 },
};

STREAM_HANDLER(op_upload)
{
    return request->collect
               ? error_invalid(err, "operation", "workspace.upload takes its input as a stream")
               : manager_receive_workspace(request->call, out, err);
}

static int check_branch(const char *key, const json_t *value, struct cloche_error *err)
{
    (void)key;
    const char *name = json_string_value(value);
    return strpbrk(name, ":*^~ ")
               ? error_say(err, -EINVAL, "'%s' is not the name of a branch", name)
               : 0;
}

const struct field apply_fields[] = {
    { .fields = review_fields },
    { "force", "Overwrite what the host may have changed.", .type = FIELD_FLAG },
    { "only_commits", "Write no file.", .type = FIELD_FLAG },
    { "branch", "Where the commits go. Default: cloche/SANDBOX.", FIELD_TEXT, .min = 1, .max = 200,
      .check = check_branch },
    { "bundle", "Write the commits to this file instead.", FIELD_NAME, .min = 1,
      .max = MAX_PATH_BYTES },
    { 0 },
};

const struct field vm_setup_fields[] = {
    { "package", "A Debian package of a kernel, as a file. Default: the distribution's, fetched.",
      FIELD_NAME, .min = 1, .max = MAX_PATH_BYTES },
    { "kernel", "A kernel's image, instead.", FIELD_NAME, .min = 1, .max = MAX_PATH_BYTES },
    { "modules", "The folder of that kernel's modules. Default: its own in /lib/modules, if any.",
      FIELD_NAME, .min = 1, .max = MAX_PATH_BYTES },
    { 0 },
};
