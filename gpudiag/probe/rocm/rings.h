/* Following a ring: a producer reserves slots, writes packets into them, and rings the doorbell. */
#pragma once
#include "queues.h"

void rings_attach(void);
/* Records the packets that the hardware can see but nobody has rung for. */
void ring_sweep(struct queue *queue);
/* The watcher's turn: deals with reservations that have stood still. True if it let go of the lock. */
bool ring_watch(struct queue *queue);
/* Drops its reservations. False if a thread is still working on one, and needs the queue's memory. */
bool ring_discard(struct queue *queue);
