package engine

// Lanes is how many names the queue is keeping anything for.
func (e *Engine) Lanes() int {
	e.queue.mu.Lock()
	defer e.queue.mu.Unlock()
	return len(e.queue.lanes)
}
