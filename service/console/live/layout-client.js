// Reading and editing one camera's layout. A volume's name is null for the working volume.

import { callApi, sendRequest } from "../lib/api.js";

export const formatVolumeName = (name) => name ?? "Working volume";

export class LayoutClient {
  #route;
  #pendingEdit = Promise.resolve();

  constructor(cameraRoute) {
    this.#route = cameraRoute;
  }

  /** Resolves to `volumes`, a Map of `{ min_m, max_m }` by name, and the layout's `etag`. */
  async fetchVolumes() {
    const { data, etag } = await sendRequest("GET", `${this.#route}/layout`);
    const volumes = new Map([[null, data.volume], ...Object.entries(data.zones)]);
    if (!data.volume) volumes.delete(null);
    return { volumes, etag };
  }

  /**
   * Apply `mutate(volumes)` to the service's current layout, never to a displayed copy, so that
   * another tab's edits are preserved. If-Match rejects one made between the read and the write.
   */
  #editVolumes(mutate) {
    const edit = async () => {
      const { volumes, etag } = await this.fetchVolumes();
      const result = mutate(volumes);
      const zones = Object.fromEntries([...volumes].filter(([name]) => name !== null));
      await sendRequest("PUT", `${this.#route}/layout`, {
        body: { volume: volumes.get(null) ?? null, zones },
        headers: { "If-Match": etag },
      });
      return result;
    };
    return (this.#pendingEdit = this.#pendingEdit.then(edit, edit));
  }

  /** Set one coordinate of a volume; `corner` is "min_m" or "max_m", and `axis` 0 to 2. */
  setCoordinate(name, corner, axis, valueM) {
    return this.#editVolumes((volumes) => {
      const volume = volumes.get(name);
      if (!volume) throw new Error(`“${formatVolumeName(name)}” was removed or renamed elsewhere`);
      if (!Number.isFinite(valueM)) throw new Error("enter a number of metres");
      volume[corner][axis] = valueM;
      const [minM, maxM] = [volume.min_m[axis], volume.max_m[axis]];
      if (minM >= maxM) {
        const axisName = "xyz"[axis];
        throw new Error(
          `in “${formatVolumeName(name)}”, ${axisName} from (${minM} m) must be below ${axisName} to (${maxM} m)`,
        );
      }
    });
  }

  /** Set a volume, or remove it if `volume` is undefined. Resolves to a function that undoes it. */
  async setVolume(name, volume) {
    const swapVolume = (volumes, replacement) => {
      const replaced = volumes.get(name);
      if (replacement) volumes.set(name, replacement);
      else volumes.delete(name);
      return replaced;
    };
    const previous = await this.#editVolumes((volumes) => swapVolume(volumes, volume));
    return () =>
      this.#editVolumes((volumes) => {
        if (JSON.stringify(swapVolume(volumes, previous)) !== JSON.stringify(volume)) {
          throw new Error(`“${formatVolumeName(name)}” has changed since, so nothing was undone`);
        }
      });
  }

  /** Rename a zone, which retains its counts. */
  renameZone(oldName, newName) {
    return callApi("POST", `${this.#route}/zones/rename`, { old: oldName, new: newName });
  }
}
