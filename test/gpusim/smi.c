// nvidia-smi, as far as `make gpu-check` asks: two queries, for one card, in MiB.
#include "gpusim.h"

#include <stdio.h>
#include <string.h>

int main(int argc, char **argv) {
    const gpu *g = NULL;
    for (int i = 0; argc == 5 && i < gpu_count(); i++)
        if (!strcmp(argv[2], gpu_at(i)->uuid)) g = gpu_at(i);

    if (g && !strcmp(argv[3], "--query-gpu=memory.total,memory.free")) {
        printf("%lu, %lu\n", g->total / MIB, gpu_free(g) / MIB);
    } else if (g && !strcmp(argv[3], "--query-compute-apps=pid,used_memory")) {
        holder holders[MAX_HOLDERS];
        for (int i = knob("hide_processes", 0) ? 0 : gpu_holders(g, holders); i--;)
            printf("%ld, %lu\n", holders[i].pid + knob("pid_offset", 0), holders[i].bytes / MIB);
    } else {
        fputs("usage: nvidia-smi -i UUID QUERY --format=csv,noheader,nounits\n", stderr);
        return 2;
    }
}
