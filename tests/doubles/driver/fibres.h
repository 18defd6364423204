/* Stacks to switch between, with no system call. */
#pragma once

struct fibre;

/* An idle one. The first switch to it calls `body`, which must never return. */
struct fibre *fibre_take(void (*body)(void));
/* Makes the running one idle. It goes on from its next switch when it is taken again. */
void fibre_give_back(void);
struct fibre *fibre_running(void);
/* NULL is the stack of the host's thread. */
void fibre_switch(struct fibre *to);
/* From the host's stack: all become idle, and will start afresh. */
void fibres_abandon(void);
