/* A tar stream is applied, and then again on top of the result. Each time, the layers must show the same
 * view. */
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/text.h"
#include "base/units.h"
#include "image/helper/apply.h"
#include "tar_input.h"
#include "target.h"

#define BUDGET (4 * MIB)

/* Once a layer is written, its whiteouts are in the view as devices. */
static const Inode *visible(const Node *node)
{
    return node && node->inode && !S_ISCHR(node->inode->mode) ? node->inode : NULL;
}

/* NOLINTNEXTLINE(misc-no-recursion): IMAGE_PATH_LIMIT bounds the depth */
static void require_within(const Node *node, const Node *other)
{
    const Inode *inode = visible(node);
    if (!inode)
        return;
    const Inode *twin = visible(other);
    REQUIRE(twin && twin->mode == inode->mode && twin->time == inode->time);
    REQUIRE(twin->user == inode->user && twin->group == inode->group);
    REQUIRE(text_equal(twin->target ?: "", inode->target ?: ""));
    AUTO_FREE Node **children = view_children(node);
    for (Node **child = children; *child; child++)
        require_within(*child, view_find(other, (*child)->name));
}

static void load(View *view, SquashReader **layers, size_t count)
{
    view_init(view);
    for (size_t i = 0; i < count; i++)
        REQUIRE(view_load(view, layers[i], NULL) == 0);
    view_seal(view);
}

static bool add_layer(Reader tar, int output, SquashReader **layers, size_t count)
{
    AUTO_CLOSE int input = tar_input_open(tar);
    AUTO(view_done) View view;
    load(&view, layers, count);
    AUTO(layer_writer_free_pointer) LayerWriter *writer = NULL;
    AUTO(tar_stream_free_pointer) TarStream *stream = NULL;
    uint64_t budget = BUDGET;
    Error err = {0};
    REQUIRE(layer_writer_open(output, 4 * BUDGET, 0, &writer, &err) == 0);
    if (tar_stream_open(input, tar.left, &stream, &err) < 0 ||
        apply_tar(stream, &view, writer, &budget, &err) < 0 || layer_writer_finish(writer, &view, &err) < 0) {
        REQUIRE(err.message[0]);
        return false;
    }

    REQUIRE(squash_reader_open(output, &layers[count], &err) == 0);
    AUTO(view_done) View again;
    load(&again, layers, count + 1);
    require_within(&view.root, &again.root);
    require_within(&again.root, &view.root);
    return true;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    AUTO_CLOSE int lower = memfd_create("lower", MFD_CLOEXEC);
    AUTO_CLOSE int upper = memfd_create("upper", MFD_CLOEXEC);
    SquashReader *layers[2] = {0};
    if (add_layer(reader_of(data, size), lower, layers, 0))
        add_layer(reader_of(data, size), upper, layers, 1);
    squash_reader_free_pointer(&layers[0]);
    squash_reader_free_pointer(&layers[1]);
    return 0;
}
