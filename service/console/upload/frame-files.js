// Building a multipart form from dropped files. An entry is `{ file, role }`.

export const ROLE_NAMES = {
  depth: "Depth",
  image: "Image",
  mask: "Mask",
  calibration: "Calibration",
  "": "Not used",
};

const CALIBRATION_FILE_PATTERN = /\.(json|ya?ml|xml|txt|csv)$/i;
const IMAGE_FILE_PATTERN = /\.(png|tiff?|p[gpn]m|np[yz]|exr|pfm|raw|bmp|webp|jpe?g)$/i;
// As in drivers/file_roles.py: a name's last word decides, or else the first of these that matches.
const ROLE_KEYWORDS = [
  [/^depth(s|map|crop)?$/, "depth"],
  [/^(colou?rs?|rgb|amplitude|amp|ir|infrared|intensity)$/, "image"],
  [/^mask(s|crop)?$/, "mask"],
  [/^(gr[ae]y|mono)$/, "image"],
  [/^conf(idence)?$/, ""],
];

/** Return the role that `fileName` implies, or undefined for an image file that implies none. */
function inferRoleFromName(fileName) {
  if (CALIBRATION_FILE_PATTERN.test(fileName)) return "calibration";
  if (!IMAGE_FILE_PATTERN.test(fileName)) return "";
  const words = fileName
    .replace(/\.\w+$/, "")
    .replace(/depth[\s_.-]*to[\s_.-]*(colou?r|rgb)/i, "depth")
    .replace(/([a-z])([A-Z])/g, "$1 $2")
    .toLowerCase()
    .match(/[a-z]+|\d+/g);
  const findRole = (candidates) =>
    ROLE_KEYWORDS.find(([pattern]) => candidates.some((word) => pattern.test(word)))?.[1];
  return words ? (findRole(words.slice(-1)) ?? findRole(words)) : undefined;
}

async function canContainDepth(file) {
  if (!/\.png$/i.test(file.name)) return /\.(tiff?|pgm|np[yz]|exr|pfm|raw)$/i.test(file.name);
  // These two bytes are in the PNG's IHDR chunk. Colour type 0 is greyscale.
  const [bitDepth, colourType] = new Uint8Array(await file.slice(24, 26).arrayBuffer());
  return bitDepth === 16 && colourType === 0;
}

export const findEntry = (entries, role) => entries.find((entry) => entry.role === role);

/** Return an entry for each of `files`, with a role inferred from its name or else its format. */
export async function inferRoles(files) {
  const entries = files
    .filter(({ name }) => !name.startsWith("."))
    .map((file) => ({ file, role: inferRoleFromName(file.name) }));
  // Viewers such as RealSense's save a colourised preview beside the depth file.
  const depthEntries = entries.filter(({ role }) => role === "depth");
  for (const entry of depthEntries) {
    if (depthEntries.length > 1 && !(await canContainDepth(entry.file))) entry.role = "";
  }
  for (const entry of entries.filter(({ role }) => role === undefined)) {
    if (!findEntry(entries, "depth") && (await canContainDepth(entry.file))) entry.role = "depth";
    else entry.role = findEntry(entries, "image") ? "" : "image";
  }
  return entries;
}

/** Convert uncompressed COCO run lengths, which are column-major, to a binary PGM file. */
function encodeMaskFile({ size: [height, width], counts }) {
  const pixels = new Uint8Array(height * width);
  let offset = 0;
  counts.forEach((count, runIndex) => {
    if (runIndex % 2) {
      for (let index = offset; index < offset + count; index++) {
        pixels[(index % height) * width + Math.floor(index / height)] = 255;
      }
    }
    offset += count;
  });
  return new File([`P5\n${width} ${height}\n255\n`, pixels], "mask.pgm");
}

function validateRoles(entries) {
  for (const role of ["depth", "image", "mask"]) {
    const names = entries.filter((entry) => entry.role === role).map(({ file }) => file.name);
    if (names.length > 1) {
      throw new Error(
        `both ${names[0]} and ${names[1]} are marked as the ${role}: try one frame at a time`,
      );
    }
  }
  if (!findEntry(entries, "depth")) {
    throw new Error("a frame needs a depth file: a 16-bit PNG, PGM or TIFF, or .npy in metres");
  }
}

/**
 * Return a form with the files of `entries` and the Map `fields`. `objectMask`, a recognition's
 * mask, replaces any mask file. The service parses every file, as the command line would.
 */
export function buildFrameForm(entries, fields, objectMask) {
  validateRoles(entries);
  const form = new FormData();
  for (const { role, file } of entries) if (role) form.append(role, file);
  for (const [name, value] of fields) form.set(name, value);
  if (objectMask) form.set("mask", encodeMaskFile(objectMask));
  return form;
}
