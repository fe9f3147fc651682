/* For targets whose input is a tar: hardly a mutation of a header would leave its checksum right. */
#pragma once

#include <stdio.h>
#include <string.h>

#include "base/buffer.h"
#include "base/fd.h"

enum { TAR_INPUT_BLOCK = 512, TAR_INPUT_CHECKSUM = 148, TAR_INPUT_MAGIC = 257 };

/* The oldest format has no magic, and is known by how its checksum ends. */
static inline bool tar_input_seems_header(const uint8_t *block)
{
    return memcmp(block + TAR_INPUT_MAGIC, "ustar", 5) == 0 ||
           memcmp(block + TAR_INPUT_CHECKSUM + 6, "\0 ", 2) == 0;
}

static inline void tar_input_mend(uint8_t *block)
{
    memset(block + TAR_INPUT_CHECKSUM, ' ', 8);
    unsigned sum = 0;
    for (size_t i = 0; i < TAR_INPUT_BLOCK; i++)
        sum += block[i];
    (void)snprintf((char *)block + TAR_INPUT_CHECKSUM, 7, "%06o", sum & 0777777);
}

/* Returns a file of @input with its headers' checksums right. Content and compressed bytes are as they were.
 */
static inline int tar_input_open(Reader input)
{
    AUTO(buffer_done) Buffer tar = buffer_with_limit(input.left);
    buffer_add(&tar, input.next, input.left);
    for (size_t at = 0; at + TAR_INPUT_BLOCK <= input.left; at += TAR_INPUT_BLOCK)
        if (tar_input_seems_header(input.next + at))
            tar_input_mend(buffer_data(&tar) + at);
    return fd_sealed_with("tar", buffer_data(&tar), input.left);
}
