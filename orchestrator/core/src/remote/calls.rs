//! Sequence numbers, by which a call that arrives twice takes effect once.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::Epoch;

/// The worker's side: numbers the calls of one epoch.
#[derive(Default)]
pub struct Numbers {
    next: u64,
    awaited: BTreeSet<u64>,
}

impl Numbers {
    /// The number of a new call, and its floor: the lowest number that is still awaited.
    pub fn take(&mut self) -> (u64, u64) {
        let number = self.next;
        self.next += 1;
        self.awaited.insert(number);
        (number, self.awaited.first().copied().unwrap_or(number))
    }

    /// The call has been answered or given up, and will not be repeated.
    pub fn release(&mut self, number: u64) {
        self.awaited.remove(&number);
    }
}

/// The coordinator's side: keeps the replies that a worker may still ask for.
pub struct Replies<R>(HashMap<Epoch, Window<R>>);

struct Window<R> {
    floor: u64,
    replies: BTreeMap<u64, R>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Arrival<R> {
    First,
    /// Holds what its first copy arrived with.
    Repeated(R),
    /// A delayed copy of a call that the worker no longer waits for.
    Late,
}

impl<R> Default for Replies<R> {
    fn default() -> Self {
        Self(HashMap::new())
    }
}

impl<R: Clone> Replies<R> {
    /// `reply` is where the call's reply will be found, if this is its first copy.
    pub fn arrive(&mut self, epoch: Epoch, number: u64, floor: u64, reply: R) -> Arrival<R> {
        let window = self.0.entry(epoch).or_insert(Window { floor, replies: BTreeMap::new() });
        window.floor = window.floor.max(floor);
        window.replies = window.replies.split_off(&window.floor);
        match window.replies.entry(number) {
            _ if number < window.floor => Arrival::Late,
            Entry::Occupied(first) => Arrival::Repeated(first.get().clone()),
            Entry::Vacant(place) => {
                place.insert(reply);
                Arrival::First
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_takes_effect_once_however_its_copies_arrive() {
        let (mut replies, epoch) = (Replies::default(), Epoch(1));
        assert_eq!(replies.arrive(epoch, 0, 0, 'a'), Arrival::First);
        assert_eq!(replies.arrive(epoch, 1, 0, 'b'), Arrival::First);
        assert_eq!(replies.arrive(epoch, 0, 0, 'c'), Arrival::Repeated('a'));

        assert_eq!(replies.arrive(epoch, 2, 1, 'd'), Arrival::First);
        assert_eq!(replies.arrive(epoch, 0, 0, 'e'), Arrival::Late);
        assert_eq!(replies.arrive(epoch, 1, 0, 'f'), Arrival::Repeated('b'));
        assert_eq!(replies.arrive(Epoch(2), 0, 0, 'g'), Arrival::First);
    }

    #[test]
    fn the_floor_stays_at_the_oldest_call_that_is_awaited() {
        let mut numbers = Numbers::default();
        assert_eq!([numbers.take(), numbers.take()], [(0, 0), (1, 0)]);
        numbers.release(1);
        assert_eq!(numbers.take(), (2, 0));
        numbers.release(0);
        assert_eq!(numbers.take(), (3, 2));
    }
}
